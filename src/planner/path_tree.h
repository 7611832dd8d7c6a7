// Copies, inspects and remakes the paths of a top-k query. Paths share their inputs, so each is
// copied before it is changed.
//
// It raises PostgreSQL errors directly.
#pragma once

#include "postgres/server.h"

namespace gpuivfpq {

// Replaces the path with a copy, and returns that.
template <class Kind>
Kind* copy_as(Path*& path) {
  auto* copy = static_cast<Kind*>(palloc(sizeof(Kind)));
  *copy = *reinterpret_cast<const Kind*>(path);
  path = reinterpret_cast<Path*>(copy);
  return copy;
}

// Returns a copy of an index scan, a planner node, a join or an append; or null, for any other
// path.
Path* copy_scan_or_join(Path* path);

// Replaces a path that has one input with a copy, and returns where the copy keeps its input.
// Returns null for a kind of path that has no place in a top-k.
Path** copy_for_input(Path*& path);

// Returns whether a scan or a join has its order from a gpuivfpq index.
bool streams_in_distance_order(const Path* path);
// Returns whether that order is also the query's first sort key, written as the index's operator.
bool is_ordered_by_index(const PlannerInfo* root, const Path* path);

// Returns a sort key in terms of a relation's own columns, or null if it cannot be computed from
// those in the target.
Expr* sort_key_in(PlannerInfo* root, const PathKey* key, const RelOptInfo* relation,
                  const PathTarget* target);

// Returns the paths that the planner makes for these indexes of a table, as if it had no others, no
// paths yet and no joins. The table is left as it was.
List* paths_of_indexes(PlannerInfo* root, RelOptInfo* table, List* indexes);

// Returns the table, and its partitions or children at every level.
List* family_of(const PlannerInfo* root, RelOptInfo* table);

// Returns NIL for any other kind of path.
List* inputs_of_append(const Path* path);

// A Memoize starts with a table for all of its outer rows, which takes longer than a top-k does.
// This makes that of a copied loop start small.
void shrink_memoize(NestPath* loop);

// Returns the outermost input of a chain of nested loops.
Path* outermost_input(Path* path);

}  // namespace gpuivfpq
