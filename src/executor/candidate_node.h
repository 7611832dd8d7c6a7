// A CustomScan that returns one row, which a JoinFilter has given it. It stands in for the table in
// the copy of the joins that tests a candidate.
//
// It raises PostgreSQL errors directly.
#pragma once

#include "postgres/server.h"

namespace gpuivfpq {

extern const CustomScanMethods kCandidateMethods;

// The row's first columns are the node's. It must stay valid until the node is scanned again.
void set_candidate(PlanState* node, TupleTableSlot* row);

// Returns the output of a CustomScan whose scan tuple is the first columns of `row`.
TupleTableSlot* pass_on(CustomScanState* node, TupleTableSlot* row);

}  // namespace gpuivfpq
