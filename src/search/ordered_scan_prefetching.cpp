// The part of OrderedScan that prefetches table rows.
#include "search/ordered_scan.h"

#include <algorithm>

namespace gpuivfpq {
namespace {

// While most candidates are rejected, their rows are asked for this many places ahead.
constexpr size_t kPrefetchDistance = 8;

}  // namespace

// A caller that has not said how many rows it wants, or has taken more, is expected to go on for
// half as long again.
uint64_t OrderedScan::rows_still_wanted() const {
  const uint64_t wanted = spec_.k.value_or(spec_.expected_rows);
  return wanted > depth_ ? wanted - depth_ : depth_ / 2 + 1;
}

// Returns the highest Candidate::cached of the rows in result_ that are likely to be returned.
Key OrderedScan::likely_last_cached_key() const {
  std::vector<Key> keys(result_.candidates.size());
  std::ranges::transform(result_.candidates, keys.begin(), &Candidate::cached);
  const auto last =
      keys.begin() +
      static_cast<ptrdiff_t>(std::min<uint64_t>(depth_ + rows_still_wanted(), keys.size()) - 1);
  std::ranges::nth_element(keys, last);
  return *last;
}

// Prefetches the next candidates, as far as they will very likely be read. While fewer rows are
// reranked than are wanted, the missing ones will be. After that, so will any candidate that may be
// nearer than the last of the wanted rows. A scan that reads on past those, because its margin does
// not hold, is expected to go on for a quarter as long again.
//
// A cached candidate is read only if it is returned, or if a RowFilter must test it.
void OrderedScan::prefetch_batch(size_t limit) {
  const uint64_t wanted = rows_still_wanted();
  const uint64_t missing = wanted - std::min(wanted, reranked_.size());
  const std::optional<Distance> last_wanted = reranked_.distance_covering(std::min(wanted, limit));
  // Each row that is read may bring last_wanted nearer, so a long batch would go too far.
  uint64_t most = std::max({missing, statistics_.rows_reranked / 2, uint64_t{2}});
  const auto bound_at = [this](size_t place) {
    return Distance(prepared_->bound(round_.scoring, result_.candidates[place].position.key));
  };
  const bool reads_on = last_wanted && missing == 0 && bound_at(taken_) >= *last_wanted;
  if (reads_on) most = std::min<uint64_t>(most, statistics_.rows_reranked / 4);
  const Key last_cached = likely_last_cached_key();
  bool reads_vectors = false;
  std::vector<RowId> ids;
  for (prefetched_ = taken_; prefetched_ < result_.candidates.size() && ids.size() < limit;
       ++prefetched_) {
    const Candidate& candidate = result_.candidates[prefetched_];
    const Distance bound = bound_at(prefetched_);
    if (!spec_.admits(bound)) break;
    const bool is_farther = candidate.cached != kExcluded && candidate.cached > last_cached;
    if (candidate.cached == kExcluded || spec_.row_filter != nullptr) {
      const bool is_likely = last_wanted && (reads_on || bound < *last_wanted);
      if (ids.size() >= most || (ids.size() >= missing && !is_likely)) break;
    } else if (is_farther) {
      // In a vector scan all further ones are too, and the caller may yet come to want them.
      if (result_.scanned_vectors) break;
      continue;
    }
    if (!is_new(candidate.id)) continue;
    ids.push_back(candidate.id);
    reads_vectors =
        reads_vectors || !(uses_fine_codes_ || is_farther || reranker_.has_value(candidate.id));
  }
  reranker_.table().prefetch_batch(
      ids, reads_vectors ? filter_.parts_to_prefetch() : RowPrefetcher::Parts::kRows);
}

// This is called before each candidate of result_ is taken.
void OrderedScan::prefetch_candidates() {
  if (filter_.mostly_rejects()) {
    if (taken_ + kPrefetchDistance >= result_.candidates.size()) return;
    const RowId later = result_.candidates[taken_ + kPrefetchDistance].id;
    if (!seen_.contains(later)) reranker_.table().prefetch(later);
  } else if (const size_t most = reranker_.table().prefetch_limit();
             most > 0 && taken_ >= prefetched_) {
    prefetch_batch(most);
  }
}

}  // namespace gpuivfpq
