// Plans what a top-k needs to apply its conditions and joins while it runs. The planner frees the
// paths that it drops, so those that are needed later are copied here as they are made.
//
// It raises PostgreSQL errors directly.
#pragma once

#include <optional>

#include "planner/group_path.h"

namespace gpuivfpq {

// These are called when the paths of a table have been made, and when a join has been given more.
void note_table_paths(PlannerInfo* root, RelOptInfo* table);
void note_join_paths(PlannerInfo* root, RelOptInfo* join);

// Returns the scans and joins of the whole query in the order of the index, if they have a filter
// and can adapt to it while they run. Otherwise returns null.
Path* adaptive_path(PlannerInfo* root, const RelOptInfo* all_joined);

// Returns the plans that let these nested loops filter their outermost input, unless they keep
// every row or cannot run twice.
std::optional<JoinFilterPaths> make_join_filter(PlannerInfo* root, NestPath* loops);

}  // namespace gpuivfpq
