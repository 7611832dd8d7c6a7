// Tells whether an index is being trained, by a trainer or by gpuivfpq_train, or waits for that.
#pragma once

#include "postgres/server.h"

namespace gpuivfpq {

enum class TrainingState { kNone, kQueued, kRunning };

// All of these are for an index of the current database. This one waits for no lock.
TrainingState training_state(Oid index);

// The mark is a lock, so the end of the transaction, or its failure, also removes it.
void mark_training(Oid index);
void unmark_training(Oid index);

}  // namespace gpuivfpq
