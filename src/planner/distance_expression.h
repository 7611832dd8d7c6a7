// Recognizes expressions that are a linear function of an index's distance. The distance may be
// written as the operator or as a function call. It may be negated, added to, multiplied or divided
// by constants, cast to numeric and back, and rounded.
//
// It raises PostgreSQL errors directly.
#pragma once

#include <optional>

#include "postgres/server.h"

namespace gpuivfpq {

// An expression that equals slope × distance + offset, where the distance is from `center`.
struct Line {
  // This is more than the relative error of all the arithmetic and casts that a Line may have.
  static constexpr double kRounding = 0x1p-44;

  Expr* center;
  // The call of the distance as the query wrote it, or null if the call's result is not the
  // operator's, as with inner_product().
  Expr* distance;
  double slope = 1;
  double offset = 0;
  double addends = 0;    // the sum of the added constants' magnitudes, which bounds their rounding
  double slack = 0;      // upper bound on how far round() moves the expression's value
  bool plain = true;     // whether the expression is the distance itself
  bool rounded = false;  // whether casts or round() make it only approximately linear
};

std::optional<Line> match_line(PlannerInfo* root, IndexOptInfo* index, Expr* expression);

// If the expression is the index's distance operator, applied to the indexed vector and a value
// that is known before the scan, returns that value. Otherwise returns null.
Expr* center_of(PlannerInfo* root, IndexOptInfo* index, Expr* distance);

// Returns whether the expression keeps one value throughout a scan of the index's table.
bool known_before_scan(PlannerInfo* root, const IndexOptInfo* index, Expr* expression);

// Returns whether the user may call a function. A query must not fail for want of the right to make
// a call that the planner has added.
inline bool may_call(PlannerInfo* root, Oid function) {
  root->glob->dependsOnRole = true;
  return pg::may_execute(function);
}

}  // namespace gpuivfpq
