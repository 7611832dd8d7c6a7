// What the planner tells the planner node, and how that is stored in a CustomScan. PostgreSQL
// copies plans and sends them to parallel workers, so they may hold only its own kinds of node.
//
// Nothing here has a destructor, so it calls PostgreSQL directly.
#pragma once

#include <algorithm>
#include <cmath>

#include "postgres/server.h"

namespace gpuivfpq {

inline constexpr const char* kNodeName = "gpuivfpq";

enum class NodeMode {
  kTopK,    // returns the k nearest rows that pass, in their true order
  kStream,  // returns every row, nearly in order; a Limit and a Sort above it make the top-k
  kCursor,  // for gpuivfpq.approximate_cursors: keeps the true order by skipping late rows
  kExact,   // returns every row, or the first k and their ties, in their true order
  kRange,   // returns every row within a radius, in no order
};

// Where kExact puts the distances that are no numbers. ORDER BY puts both last by default.
struct SpecialOrder {
  bool nulls_first = false;
  bool nan_first = false;  // before the numbers, but after any NULLs that come first
};

// A B-tree on the table, and the equality by which it finds the rows that some keys name.
struct KeyLookup {
  Oid index = InvalidOid;
  Oid equality = InvalidOid;

  bool exists() const { return OidIsValid(index); }
};

// The CustomScan's own fields hold the rest. Its scan target list has the table's columns that are
// needed, and then the distance. Its quals are the conditions that are no index conditions. Its
// child, if it has one, makes a bitmap of the rows that meet some of the conditions.
struct NodePlan {
  Oid index;
  NodeMode mode;
  SpecialOrder order;
  bool row_security;  // EXPLAIN must then show no count that depends on hidden rows
  bool toasted;       // whether ANALYZE found the vectors outside their rows
  bool may_sort;      // whether the node may give up the index, and sort the table's rows

  Expr* query;
  Expr* k;  // LIMIT plus OFFSET, as a bigint; null if there is none, or if the LIMIT is volatile
  List* index_conditions;
  List* index_columns;  // the index's column number for each of those conditions
  List* rechecks;       // the user's conditions that the index tests, but only roughly

  int early_quals;       // the first so many quals are tested before a row's vector is read
  bool has_late_policy;  // if so, no join may see a row that has met only those
  // Whether every row that meets those is in the index. If not, rows must come from the index.
  bool covers_early_quals;
  // Whether each qual is a threshold on the distance, or follows from the index's predicate.
  bool index_applies_quals;
  KeyLookup join_keys;      // for those of a JoinFilter
  KeyLookup subquery_keys;  // for those of an early qual's hashed subplan
  int subquery_id;          // that subplan's plan_id
  // These two are estimates. The first is in page reads.
  int bitmap_cost;
  int candidates_per_row;  // for each one that meets the early quals

  void store(CustomScan* scan) const;
  static NodePlan of(const CustomScan* scan);
};

// Rounds an estimate so that a plan can hold it.
inline int to_plan_integer(double estimate) {
  return static_cast<int>(std::min<double>(std::ceil(estimate), INT_MAX));
}

}  // namespace gpuivfpq
