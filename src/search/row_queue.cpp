#include "search/row_queue.h"

#include <algorithm>

#include "postgres/guard.h"

namespace gpuivfpq {
namespace {

constexpr size_t kFirstCapacity = 32;  // enough for most top-10s
constexpr size_t kReloadedRows = 64;
// A spill sorts the heap and cannot be interrupted, so a larger heap would delay a cancel.
constexpr size_t kMaxHeapBytes = size_t{32} << 20;
// The heap's first levels hold its nearest rows, so distance_covering() looks at only this many.
constexpr size_t kRowsLookedAt = 255;

}  // namespace

std::optional<Distance> RowQueue::distance_covering(size_t rows) const {
  const auto first_levels = std::span(heap_).first(std::min(heap_.size(), kRowsLookedAt));
  if (rows == 0 || rows > first_levels.size()) return std::nullopt;
  std::vector<RankedRow> nearest(rows);
  std::ranges::partial_sort_copy(first_levels, nearest);
  return nearest.back().distance;
}

void RowQueue::push_to_heap(const RankedRow& row) {
  heap_.reserve(kFirstCapacity);
  heap_.push_back(row);
  std::ranges::push_heap(heap_, std::greater<>());
}

void RowQueue::push(const RankedRow& row) {
  const size_t bytes = std::min(static_cast<size_t>(work_mem) << 10, kMaxHeapBytes);
  // The heap always has room for the rows that are reloaded from the runs. Otherwise the same rows
  // would be spilled and reloaded over and over.
  if (heap_.size() >= std::max(bytes / sizeof row, 4 * kReloadedRows * runs_.size())) spill();
  push_to_heap(row);
  ++size_;
}

void RowQueue::pop() {
  std::ranges::pop_heap(heap_, std::greater<>());
  heap_.pop_back();
  --size_;
  if (!runs_.empty() && (heap_.empty() || runs_.top().head < top())) reload();
}

// Writes the farther half as a run. The nearer half stays sorted, and so is still a valid heap.
void RowQueue::spill() {
  std::ranges::sort(heap_);
  const auto far = std::span(heap_).subspan(heap_.size() / 2);
  const uint64_t first = file_.append(std::as_bytes(far)) / sizeof(RankedRow);
  runs_.push({far.front(), first, first + far.size()});
  heap_.resize(heap_.size() - far.size());
}

void RowQueue::reload() {
  const Run run = runs_.top();
  std::vector<RankedRow> rows(std::min<uint64_t>(kReloadedRows + 1, run.end - run.first));
  file_.read(run.first * sizeof(RankedRow), std::as_writable_bytes(std::span(rows)));
  runs_.pop();
  if (rows.size() > kReloadedRows) {
    runs_.push({rows.back(), run.first + kReloadedRows, run.end});
    rows.pop_back();
  }
  for (const RankedRow& row : rows) push_to_heap(row);
}

}  // namespace gpuivfpq
