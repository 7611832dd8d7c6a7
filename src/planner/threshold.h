// Recognizes a condition that bounds the distance of an index's vector from some query.
#pragma once

#include <optional>

#include "postgres/server.h"

namespace gpuivfpq {

struct Threshold {
  Expr* center;
  Expr* ball;  // an index condition that holds wherever the original does
};

// These raise PostgreSQL errors directly.

// The other operand, if the expression is the index's distance between its vector and something
// that a scan can evaluate beforehand.
Expr* center_of(PlannerInfo* root, IndexOptInfo* index, Expr* distance);

// For a comparison, either way round, of such a value with that distance, after any additions of
// constants and multiplications by them.
std::optional<Threshold> match_threshold(PlannerInfo* root, IndexOptInfo* index, Expr* condition);

}  // namespace gpuivfpq
