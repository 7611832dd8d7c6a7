// Picks a top-k's likely rows from its candidates, by the keys of their cached vectors.
#pragma once

#include <span>

#include "engine/engine.h"

namespace gpuivfpq {

// Moves the `count` candidates with the lowest Candidate::cached to the front, in that order. The
// others follow in no order. `count` must be from 1 to the number of candidates.
void partial_sort_by_cached_key(std::span<Candidate> candidates, size_t count);

}  // namespace gpuivfpq
