// Finds an equality by which a join's other tables name the rows of the searched table, so that a
// B-tree on that table can find those rows without reading it.
//
// It raises PostgreSQL errors directly.
#pragma once

#include <optional>

#include "postgres/server.h"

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

// Returns the B-tree that finds a key's rows in the table or partition of this scan, or null.
const IndexOptInfo* find_key_index(const Path* scan, const JoinKey& key);

}  // namespace gpuivfpq
