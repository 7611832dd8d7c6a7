// Starts trainers. One that finds no job exits at once, so a needless launch does no harm.
#pragma once

namespace gpuivfpq {

// Launches a trainer if a job or a survey waits for one, and none is on its way. Otherwise this
// only reads two flags.
void launch_trainer_if_wanted();

// Asks for a survey, unless one has been asked for in this way since the server started.
void request_first_survey();

// For _PG_init(). If the library is being preloaded, this has a trainer start when recovery ends.
void register_trainer_if_preloaded();

// A trainer calls this before it first looks for a job.
void note_trainer_started();
// A trainer that will be replaced calls this before it leaves the queue.
void expect_trainer();
// Returns false if no background worker slot is free.
bool launch_trainer();

}  // namespace gpuivfpq
