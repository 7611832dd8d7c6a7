#include "search/ordered_scan.h"

#include <cmath>
#include <utility>

#include "postgres/settings.h"

namespace gpuivfpq {
namespace {

// The copies of one vector all have a bound just short of their distance, so all would be read
// before the first is returned. After this many in a row, an inexact scan takes the hint.
constexpr uint64_t kConvincingTies = 256;
// How short, relative to the distance. A lower bound leaves room for rows that are really nearer.
constexpr double kRounding = 1e-3;

}  // namespace

OrderedScan::OrderedScan(IndexFile file, std::span<const float> query, Measure measure,
                         uint64_t row_limit)
    : index_name_(file.name()),
      candidates_(std::move(file), query),
      measure_(std::move(measure)),
      row_limit_(row_limit),
      exact_(settings().target_recall >= 1) {}

bool OrderedScan::can_return() const {
  if (pending_.empty()) return false;
  const Distance nearest = pending_.top().distance;
  const Distance bound = candidates_.bound();
  if (cut_short_ || nearest <= bound) return true;
  return ties_ >= kConvincingTies && nearest <= tied_ &&
         nearest.value() - bound.value() <= kRounding * std::abs(nearest.value());
}

void OrderedScan::rerank(RowId id) {
  if (row_limit_ != 0 && reranked_ == row_limit_) {
    cut_short_ = true;
    pg::report(WARNING,
               format("the scan of index \"%s\" ended after reading %llu table rows", index_name_,
                      static_cast<unsigned long long>(reranked_)),
               "Rows may be missing. Raise gpuivfpq.max_scan_rows, or set it to 0 for no limit.");
    return;
  }
  ++reranked_;
  const std::optional<Distance> distance = measure_(id);
  if (!distance) {
    ++invisible_;
    return;
  }
  if (!exact_ && candidates_.in_key_order()) {
    ties_ = *distance == std::exchange(tied_, *distance) ? ties_ + 1 : 1;
  }
  // A row that turns up after a farther one was returned has missed its place.
  if (*distance >= last_returned_) pending_.push({*distance, id});
}

std::optional<RankedRow> OrderedScan::next() {
  while (true) {
    if (can_return()) {
      candidates_.provide_for(pending_.top().distance, returned_, invisible_);
      if (can_return()) break;
    }
    if (cut_short_ || candidates_.done()) return std::nullopt;
    pg::poll();
    if (const std::optional<RowId> id = candidates_.step()) rerank(*id);
  }
  const RankedRow row = pending_.top();
  pending_.pop();
  last_returned_ = row.distance;
  ++returned_;
  return row;
}

}  // namespace gpuivfpq
