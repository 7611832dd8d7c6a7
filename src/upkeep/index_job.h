// What a trainer does for one index: it assesses the index, or trains it.
#pragma once

#include "training_queue/jobs.h"

namespace gpuivfpq {

// Runs the job in a transaction that ends straight afterwards. It then removes the job from the
// queue, or schedules what is left of it.
void run_index_job(const Job& job);

}  // namespace gpuivfpq
