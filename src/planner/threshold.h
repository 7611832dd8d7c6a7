// Recognizes thresholds: conditions that bound the distance of an index's vector from above, by
// comparing a linear function of it with a limit. The limit may stand on either side.
//
// It raises PostgreSQL errors directly.
#pragma once

#include "planner/distance_expression.h"

namespace gpuivfpq {

// Each ball is the RestrictInfo of an index condition that holds wherever its threshold does.
struct Balls {
  List* own = NIL;        // from the table's own conditions
  List* joined = NIL;     // from join conditions
  List* centers = NIL;    // the center of each ball in `own`, as an expression
  List* distances = NIL;  // the Line::distance of each ball in `own`, which may be null
  // The RestrictInfo of the threshold behind each ball in `own`, and in `joined`.
  List* own_thresholds = NIL;
  List* joined_thresholds = NIL;
};

Balls derive_balls(PlannerInfo* root, IndexOptInfo* index);

// Returns whether the condition is a comparison of the kind that a threshold is.
bool is_inequality(Expr* condition);

}  // namespace gpuivfpq
