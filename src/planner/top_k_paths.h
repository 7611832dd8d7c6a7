// Puts the planner node into the finished paths of a top-k query.
//
// Until the last stage of planning, the index appears only as an exact scan, whose order every
// node may rely on. That stage replaces that scan only below nodes that pass on rows in any order,
// and adds the nodes that put the order back. A path of any other shape stays exact.
//
// It raises PostgreSQL errors directly.
#pragma once

#include "postgres/server.h"

namespace gpuivfpq {

// Makes the planner choose the index for a filtered top-k, wherever the scan can adapt to the
// filter.
void prefer_adaptive_path(PlannerInfo* root, RelOptInfo* input, RelOptInfo* ordered);

void finish_top_k_paths(PlannerInfo* root, RelOptInfo* output);

}  // namespace gpuivfpq
