// Counts the planner nodes of a query, which share its allowance for wasted reads.
//
// It raises PostgreSQL errors directly.
#pragma once

#include "postgres/server.h"

namespace gpuivfpq {

// Adds a node that is being initialized. The count is final once the query runs.
const int* count_node(const EState* executor);

}  // namespace gpuivfpq
