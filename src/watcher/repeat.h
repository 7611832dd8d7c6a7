// The second half of a pass: each sampled search runs again, and is compared with the truth.
#pragma once

#include "search_samples/sample_store.h"

namespace gpuivfpq {

// Repeats further members of the pass until the deadline, or until none is left. Their recall goes
// to the index's statistics, and a clear shortfall to the log.
void continue_repeats(Relation table, Relation index, SampleStore& store, Pass& pass,
                      Time deadline);

}  // namespace gpuivfpq
