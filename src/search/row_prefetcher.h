// How a scan announces the table rows that it is about to rerank.
#pragma once

#include <span>

#include "engine/filter.h"

namespace gpuivfpq {

class RowPrefetcher {
 public:
  enum class Parts { kRows, kRowsAndVectors };

  // Says that a row will be fetched after a few others, whether or not the table is cached.
  virtual void prefetch(RowId id) = 0;
  // Returns how many rows a scan should prefetch at once. That is 0 while the table seems cached.
  virtual size_t prefetch_limit() = 0;
  // Starts the reads of at most prefetch_limit() rows. This counts as reading another row, but
  // runs no expression or condition.
  virtual void prefetch_batch(std::span<const RowId> ids, Parts parts) = 0;

 protected:
  ~RowPrefetcher() = default;
};

}  // namespace gpuivfpq
