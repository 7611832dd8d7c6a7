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
  bool follows_operator = false;  // whether the query's sort key is the index's operator itself
  const JoinFilterPaths* join = nullptr;  // need not outlive make_node_path()
};

// Returns a path that scans what an index path does, through the planner node.
Path* make_node_path(PlannerInfo* root, const IndexPath* scan, const NodeRequest& request);

// Returns the request for an ordered index path. `sort_key` is as the query wrote it.
NodeRequest request_for(const IndexPath* scan, Expr* sort_key, NodeMode mode);

// Takes a usable scan of a gpuivfpq index, or a node that request_for() made from one, and returns
// that scan. Returns null for any other path.
const IndexPath* index_scan_of(const Path* path);

// Returns a node for such a path, with another request.
Path* replace_with_node(PlannerInfo* root, const Path* path, const NodeRequest& request);
Path* copy_node_path(const Path* path);

// Returns the index's distance operator, applied to its column and the query.
Expr* make_distance(const IndexOptInfo* index, Expr* query);

bool is_node_path(const Path* path);

}  // namespace gpuivfpq
