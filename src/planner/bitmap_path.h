// Plans the bitmap from which the planner node may take the rows that pass its conditions.
//
// It raises PostgreSQL errors directly.
#pragma once

#include "postgres/server.h"

namespace gpuivfpq {

// Returns the planner's best bitmap scan for the conditions of this index's table, or null if none
// of its other indexes serves any.
BitmapHeapPath* make_bitmap_path(PlannerInfo* root, const IndexOptInfo* index);

// Returns what making the bitmap is likely to cost, in page reads.
double bitmap_cost(const BitmapHeapPath* path);

// Takes the plan of such a path, and returns the part that makes the bitmap.
Plan* bitmap_plan_of(Plan* plan);

}  // namespace gpuivfpq
