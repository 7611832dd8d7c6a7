// Finds an equality by which a join's other tables, or a subquery, name rows of the searched table,
// and the B-tree that finds those rows without reading the table.
//
// It raises PostgreSQL errors directly.
#pragma once

#include <optional>

#include "executor/node_plan.h"

namespace gpuivfpq {

struct JoinKey {
  Path* others;             // a path of all the other tables
  Expr* value;              // the key, in terms of those
  int column;               // the place of the searched table's column in its scan's output
  Oid equality;             // with that column on its left
  RestrictInfo* condition;  // from which these come
};

// Returns a key only if every row that it names, and that meets its own table's conditions, is kept
// by the joins.
std::optional<JoinKey> find_join_key(PlannerInfo* root, const NestPath* loops);

// Returns how the table or partition of this scan finds a key's rows.
KeyLookup lookup_for(const Path* scan, const JoinKey& key);

struct SubqueryKey {
  int plan_id = 0;
  KeyLookup lookup;
};

// Takes RestrictInfos, and finds one that says "column IN (SELECT ...)" through a hash table.
SubqueryKey find_subquery_key(RelOptInfo* table, List* conditions);

}  // namespace gpuivfpq
