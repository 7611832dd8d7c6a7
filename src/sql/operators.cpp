// The distance operators for real[].
#include <algorithm>
#include <cmath>

#include "catalog/vector_column.h"
#include "engine/double_sums.h"
#include "postgres/guard.h"

namespace gpuivfpq {
namespace {

using Vector = std::span<const float>;
using in_double::dot;

double euclidean(Vector left, Vector right) {
  return std::sqrt(in_double::squared_distance(left, right));
}

double negated_dot(Vector left, Vector right) { return -dot(left, right); }

// Returns NaN if either vector is zero.
double cosine(Vector left, Vector right) {
  const double similarity = dot(left, right) / std::sqrt(dot(left, left) * dot(right, right));
  return 1 - std::clamp(similarity, -1.0, 1.0);
}

Datum apply(FunctionCallInfo fcinfo, double (*distance)(Vector, Vector)) {
  ArrayType* first = PG_GETARG_ARRAYTYPE_P(0);
  ArrayType* second = PG_GETARG_ARRAYTYPE_P(1);
  const double result = pg::guard([&] {
    const Vector left = array_elements(first);
    const Vector right = array_elements(second);
    if (left.size() != right.size()) {
      pg::fail(
          ERRCODE_DATA_EXCEPTION,
          format("cannot compare vectors of %zu and %zu dimensions", left.size(), right.size()),
          "Both vectors must have the same length.");
    }
    const double value = distance(left, right);
    // Finite elements cannot overflow these sums.
    if (!std::isfinite(value)) {
      require_finite(left);
      require_finite(right);
    }
    return value;
  });
  PG_FREE_IF_COPY(first, 0);
  PG_FREE_IF_COPY(second, 1);
  PG_RETURN_FLOAT8(result);
}

// The only implicit cast to real[] from a type that is no array is pgvector's.
bool is_cast_vector(const Node* argument) {
  if (!IsA(argument, FuncExpr)) return false;
  const auto* call = reinterpret_cast<const FuncExpr*>(argument);
  return call->funcformat == COERCE_IMPLICIT_CAST &&
         !type_is_array(exprType(static_cast<const Node*>(linitial(call->args))));
}

}  // namespace
}  // namespace gpuivfpq

GPUIVFPQ_FUNCTION(gpuivfpq_l2_distance) { return gpuivfpq::apply(fcinfo, gpuivfpq::euclidean); }
GPUIVFPQ_FUNCTION(gpuivfpq_ip_distance) { return gpuivfpq::apply(fcinfo, gpuivfpq::negated_dot); }
GPUIVFPQ_FUNCTION(gpuivfpq_cosine_distance) { return gpuivfpq::apply(fcinfo, gpuivfpq::cosine); }

// Warns, as a query is planned, that it reached these operators only by casting a vector column.
GPUIVFPQ_FUNCTION(gpuivfpq_distance_support) {
  const auto* request = reinterpret_cast<const Node*>(PG_GETARG_POINTER(0));
  if (!IsA(request, SupportRequestSimplify)) PG_RETURN_POINTER(nullptr);
  const List* arguments = reinterpret_cast<const SupportRequestSimplify*>(request)->fcall->args;
  if (gpuivfpq::is_cast_vector(static_cast<const Node*>(linitial(arguments))) ||
      gpuivfpq::is_cast_vector(static_cast<const Node*>(lsecond(arguments)))) {
    ereport(WARNING,
            (errmsg("a vector is compared with a real[] by casting it, which no index on "
                    "the vector can serve"),
             errhint("Run CREATE EXTENSION gpuivfpq_vector, or cast the array to vector.")));
  }
  PG_RETURN_POINTER(nullptr);
}
