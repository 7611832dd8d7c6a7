// Walks finished paths of any shape.
//
// It raises PostgreSQL errors directly.
#pragma once

#include "postgres/server.h"

namespace gpuivfpq {

// Returns the paths directly below one; for a join, the outer one first. It leaves out those of
// INTERSECT, EXCEPT and recursive queries, which are query levels of their own.
List* inputs_of(const Path* path);

// Returns whether running the path starts a search of a gpuivfpq index, other than on the inner
// side of one of its joins.
bool starts_search(const Path* path);
// Returns whether part of an expression is a subquery that does so for each row around it.
bool is_searching_subquery(const PlannerInfo* root, Node* node);

}  // namespace gpuivfpq
