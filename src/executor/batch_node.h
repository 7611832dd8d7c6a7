// The batch node: a CustomScan on the outer side of a join, or below a select list, that starts a
// search for each row. It reads rows ahead, and sends their searches' first rounds to the GPU
// together. It returns its input's rows unchanged and in order. See docs/design.md, "Joins".
//
// These functions raise PostgreSQL errors directly.
#pragma once

#include "postgres/server.h"

namespace gpuivfpq {

inline constexpr const char* kBatchName = "gpuivfpq batch";

extern const CustomScanMethods kBatchMethods;

// How the nodes above a plan, and the client, read its rows.
struct Demand {
  bool may_stop = false;        // before the last row
  bool shows_position = false;  // to WHERE CURRENT OF, which looks for a scan's current row
  // A Limit that takes one row for each of the plan's. `may_stop` then means before that is full.
  const LimitState* limit = nullptr;
};

// Returns whether any query that has begun, and not yet ended, has a batch node.
bool batch_nodes_exist();
bool is_batch_node(const PlanState* plan);

// Tells the node who reads its rows, and how. Until then it only passes them on. The first call
// must come before the query runs. The node may put its input in its own place in the parent.
// `statement` is the top of the whole plan.
void connect_batch_node(PlanState* node, PlanState* parent, PlanState* statement,
                        const Demand& demand);

}  // namespace gpuivfpq
