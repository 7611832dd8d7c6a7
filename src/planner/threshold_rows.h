// Corrects the planner's row estimates for thresholds. PostgreSQL has no statistics on a distance,
// and so takes a third of the rows to pass any bound on it.
//
// It raises PostgreSQL errors directly.
#pragma once

#include "planner/threshold.h"

namespace gpuivfpq {

// Corrects the index's table and the paths that it has so far, and the selectivities from which the
// sizes of its joins will be computed.
void correct_rows(PlannerInfo* root, IndexOptInfo* index, const Balls& balls);

// Carries the corrections of its children over to a partitioned table, or any other parent.
void correct_parent_rows(PlannerInfo* root, RelOptInfo* parent);

}  // namespace gpuivfpq
