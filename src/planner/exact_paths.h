// Adds the paths on which the planner node searches exactly: range searches, ordered scans with
// conditions, orders that are a linear function of the distance, and query vectors from a join.
//
// It raises PostgreSQL errors directly.
#pragma once

#include "postgres/server.h"

namespace gpuivfpq {

// These are called when the paths of a table have been made, and when a join has been given more.
void add_exact_paths(PlannerInfo* root, RelOptInfo* table);
void add_joined_query_paths(PlannerInfo* root, RelOptInfo* join, RelOptInfo* outer,
                            RelOptInfo* inner, JoinPathExtraData* details);

}  // namespace gpuivfpq
