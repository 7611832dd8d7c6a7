// The planner node: a CustomScan that searches the index under a query's conditions. It is the only
// scan that searches approximately. docs/design.md, "Top-k queries", says why that loses no row.
//
// These functions raise PostgreSQL errors directly.
#pragma once

#include "executor/join_filter.h"

namespace gpuivfpq {

extern const CustomScanMethods kNodeMethods;

// What the planner nodes of one table, or of its partitions, share.
struct NodeGroup {
  PlanState* scans;                 // has the nodes at or below it
  void (*start_scans)(PlanState*);  // calls start_search() for those that will be read
  bool started;
  int size;
  JoinFilter* join;  // may be null
};

bool is_planner_node(const PlanState* plan);
void set_group(PlanState* node, NodeGroup* group);
// Submits the node's search, unless that has been done, and does not wait for the engine.
void start_search(PlanState* node);

}  // namespace gpuivfpq
