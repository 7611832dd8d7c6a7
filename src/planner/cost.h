// The amcostestimate callback. It also settles which keys and conditions an index path keeps. It
// touches no GPU, and reads the index only to price a threshold or an exact scan. A cached plan is
// right in any state of the index.
//
// The ordered path of a top-k query is priced as the planner node, which will replace it.
#pragma once

#include "postgres/server.h"

namespace gpuivfpq {

void estimate_cost(PlannerInfo* root, IndexPath* path, double loops, Cost* startup, Cost* total,
                   Selectivity* selectivity, double* correlation, double* pages);

// Returns whether ANALYZE found the indexed vectors outside their rows.
bool is_toasted(const PlannerInfo* root, const IndexOptInfo* index);

inline bool is_gpuivfpq(const IndexOptInfo* index) {
  return reinterpret_cast<void*>(index->amcostestimate) == reinterpret_cast<void*>(estimate_cost);
}

}  // namespace gpuivfpq
