// The path of the planner node, and its conversion to a plan.
//
// It raises PostgreSQL errors directly.
#pragma once

#include "executor/node_plan.h"
#include "planner/group_path.h"

namespace gpuivfpq {

struct NodeRequest {
  NodeMode mode;
  Expr* query;
  // The distance as the query writes it, so that the node's own result can take its place. If this
  // is null, it is the index's operator.
  Expr* distance = nullptr;
  Node* k = nullptr;  // as in NodePlan
  SpecialOrder order{};
  const JoinFilterPaths* join = nullptr;  // need not outlive make_node_path()
};

// Returns a path that scans what an index path does, through the planner node.
Path* make_node_path(PlannerInfo* root, const IndexPath* scan, const NodeRequest& request);

// Returns the request for an ordered index path. `sort_key` is as the query wrote it.
NodeRequest request_for(const IndexPath* scan, Expr* sort_key, NodeMode mode);

// Returns the index's distance operator, applied to its column and the query.
Expr* make_distance(const IndexOptInfo* index, Expr* query);

bool is_node_path(const Path* path);

}  // namespace gpuivfpq
