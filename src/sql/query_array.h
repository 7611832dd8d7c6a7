// The queries of gpuivfpq_search, one at a time, as values of the index's own type.
#pragma once

#include <optional>

#include "postgres/server.h"

namespace gpuivfpq {

// Raises PostgreSQL errors directly, and holds nothing but palloc'd memory.
class QueryArray {
 public:
  // The array is of vectors, or of reals with a query in each row.
  QueryArray(ArrayType* array, Oid index_type);

  int size() const { return size_; }
  // Nothing for NULL. Allocates in the current memory context.
  std::optional<Datum> at(int number);

 private:
  int size_ = 0;
  // For an array of reals.
  const float* reals_ = nullptr;
  int width_ = 0;
  // For one of vectors.
  Datum* vectors_ = nullptr;
  bool* nulls_ = nullptr;

  FmgrInfo cast_{};  // has no function if the types agree
};

}  // namespace gpuivfpq
