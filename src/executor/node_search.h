// The planner node's state, and how the node describes its searches and reads their rows.
#pragma once

#include "executor/condition_keys.h"
#include "executor/expected_search.h"
#include "executor/node.h"
#include "executor/sort_fallback.h"
#include "search/search.h"

namespace gpuivfpq {

struct NodeState {
  CustomScanState custom;
  // The node's own scan tuple has a few columns and the distance, whereas EvalPlanQual supplies
  // whole table rows. So ExecScan() runs on this inner state, whose tuples are table rows.
  ScanState table_scan;

  NodePlan plan;
  NodeGroup* group;  // may be null
  const int* nodes_in_query;
  Relation index;
  ExprState* query;
  ExprState* k;
  ConditionKeys keys;
  NodeConditions conditions;
  ExprState* distance_of_row;  // for rows that come from no search

  // The first search makes these. The filter is null if there is nothing to test.
  Search* search;
  NodeFilter* filter;
  SortFallback* fallback;

  const ExpectedSearch* expected;  // set by a batch node for its current row, or null
  bool conditions_changed;         // at the last rescan

  bool started;
  bool may_fall_back;  // during this search
  // The rows that SpecialOrder puts first come from searches of their own, before the one for kAny.
  SpecialOrder order;
  DistanceKind pass;
  uint64_t returned;
  uint64_t most_rows;  // further rows are returned only while they tie with the last of these
  Distance last_returned = Distance::null();
  Distance distance = Distance::null();  // of the row that table_scan returned last
};

inline bool has_sorted(const NodeState& node) {
  return node.fallback != nullptr && node.fallback->has_sorted();
}

// Evaluates the query and the conditions, and starts a search; or sorts, if that is cheaper.
void submit_search(NodeState& node);
// Describes the search that the node would start with the parameters' present values, as far as its
// first round depends on that. The spec's query lies in the context's per-tuple memory.
SearchSpec foresee_search(NodeState& node, ExprContext* context);
// Returns the next table row, and sets the node's distance. Returns null at the end, and if the
// node has turned to a sort.
TupleTableSlot* next_found_row(NodeState& node);

}  // namespace gpuivfpq
