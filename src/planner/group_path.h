// The paths of the group node and of its candidate node, and their conversion to plans.
//
// It raises PostgreSQL errors directly.
#pragma once

#include "executor/join_filter.h"
#include "planner/key_lookups.h"

namespace gpuivfpq {

// The plans of a JoinFilter, as paths.
struct JoinFilterPaths {
  Path* test;
  Path* source;  // may be null
  JoinSource about;
  std::optional<JoinKey> key;  // set if the source returns keys
};

// Returns a path that passes on the rows of `scans`, which has planner nodes. `join` may be null.
Path* make_group_path(Path* scans, const JoinFilterPaths* join);

// Returns a path that stands in for `scan` in a JoinFilter's test.
Path* make_candidate_path(const Path* scan);

}  // namespace gpuivfpq
