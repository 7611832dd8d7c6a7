#include "search/range_scan.h"

#include <algorithm>

namespace gpuivfpq {
namespace {

// Candidates are read in the table's order, a batch at a time. The first batches are small, for a
// caller that wants only a row or two.
constexpr size_t kFirstBatch = 256;
constexpr size_t kLargestBatch = 1 << 18;

}  // namespace

RangeScan::RangeScan(const OpenIndex& index, std::span<const float> center, const Scope& scope,
                     const Measure& measure)
    : candidates_(index, center, scope, {1, 0}),
      scope_(scope),
      measure_(measure),
      batch_rows_(kFirstBatch) {}

void RangeScan::gather() {
  while (gathered_.size() < batch_rows_ && !candidates_.done()) {
    pg::poll();
    if (const std::optional<Prospect> prospect = candidates_.step())
      gathered_.push_back(prospect->id);
  }
  std::ranges::sort(gathered_, std::greater<>());
  batch_rows_ = std::min(4 * batch_rows_, kLargestBatch);
}

std::optional<RowId> RangeScan::next() {
  while (true) {
    if (gathered_.empty()) gather();
    if (gathered_.empty()) return std::nullopt;
    const RowId id = gathered_.back();
    gathered_.pop_back();
    pg::poll();
    ++candidates_.effort().reranked;
    const std::optional<Distance> distance = measure_(id);
    if (distance && scope_.admits(*distance)) return id;
  }
}

}  // namespace gpuivfpq
