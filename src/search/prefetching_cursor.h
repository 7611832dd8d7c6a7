// Yields a set's rows in the table's order, and prefetches them a batch at a time.
#pragma once

#include <algorithm>
#include <vector>

#include "search/row_prefetcher.h"
#include "table/row_set.h"

namespace gpuivfpq {

class PrefetchingCursor {
 public:
  PrefetchingCursor() = default;
  // The set must outlive the cursor, and must not change.
  explicit PrefetchingCursor(const RowSet& set) : rows_(set) {}

  bool done() const { return batch_.empty() && rows_.done(); }

  // Returns the next row. The cursor must not be done. `will_read` says of a row whether to
  // prefetch it.
  template <class WillRead>
  RowId next(RowPrefetcher& table, RowPrefetcher::Parts parts, WillRead will_read) {
    if (batch_.empty()) {
      const size_t most = table.prefetch_limit();
      if (most == 0) return rows_.next();
      // Batches start small, for a caller that wants only a row or two.
      batch_size_ = std::min(most, 2 * batch_size_);
      std::vector<RowId> wanted;
      while (batch_.size() < batch_size_ && !rows_.done()) {
        if (will_read(batch_.emplace_back(rows_.next()))) wanted.push_back(batch_.back());
      }
      table.prefetch_batch(wanted, parts);
      std::ranges::reverse(batch_);
    }
    const RowId id = batch_.back();
    batch_.pop_back();
    return id;
  }

 private:
  RowSet::Cursor rows_;
  std::vector<RowId> batch_;  // the next row is at the back
  size_t batch_size_ = 1;
};

}  // namespace gpuivfpq
