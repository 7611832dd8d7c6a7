// Makes the planner consider index scans that it would not think of by itself: range searches, and
// before PostgreSQL 17 a distance order that is followed by a tie-break. It also has the row
// estimates of thresholds corrected.
//
// It raises PostgreSQL errors directly.
#pragma once

#include "postgres/server.h"

extern "C" {
#include <optimizer/paths.h>
}

namespace gpuivfpq {

// Takes the arguments of set_rel_pathlist_hook, and calls the previous hook if there is one.
void offer_index_paths(PlannerInfo* root, RelOptInfo* table, Index number, RangeTblEntry* entry,
                       set_rel_pathlist_hook_type previous_hook);

}  // namespace gpuivfpq
