// A CustomScan that passes on the rows of the planner nodes below it, and holds what those share.
// It starts the searches of all partitions at once, and owns the JoinFilter.
//
// Its outer plan has the planner nodes. Its other children, if any, are the JoinFilter's test and
// source.
#pragma once

#include "executor/join_filter.h"

namespace gpuivfpq {

extern const CustomScanMethods kGroupMethods;

// Returns the CustomScan's private list. It raises PostgreSQL errors directly.
List* store_source(const JoinSource& about);

}  // namespace gpuivfpq
