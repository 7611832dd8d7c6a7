// Recognizes conditions that bound the distance of an index's vector from some query: comparisons,
// either way round, with that distance after any additions of constants and multiplications by
// them.
#pragma once

#include "postgres/server.h"

namespace gpuivfpq {

// Lists of RestrictInfo. Each is an index condition that holds wherever its original does.
struct Balls {
  List* own = NIL;
  List* joined = NIL;   // from join conditions
  List* centers = NIL;  // of its own, as expressions
};

// Raises PostgreSQL errors directly.
Balls derive_balls(PlannerInfo* root, IndexOptInfo* index);

}  // namespace gpuivfpq
