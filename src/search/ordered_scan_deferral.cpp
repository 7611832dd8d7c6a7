// The part of OrderedScan that puts off reading the rows that have cached vectors, or fine
// codes.
#include "search/ordered_scan.h"

#include <algorithm>
#include <utility>

#include "model/candidate_order.h"

namespace gpuivfpq {
namespace {

// The margin is checked on this many of the candidates that are deferred at once.
constexpr size_t kSampledKeyErrors = 24;
// Returns how many of its nearest cached candidates a top-k will very likely make do with.
size_t likely_reads(size_t k) { return k + k / 8 + 3; }

}  // namespace

// A fine code stands in for a cached vector, except that the distance which it gives is final.
void OrderedScan::rank_by_fine_codes() {
  for (Candidate& candidate : result_.candidates) candidate.cached = to_key(candidate.refined);
}

// A top-k whose candidates the GPU has ranked need not go through them one by one, unless it has to
// test or to prefetch their rows. A later round may be full of copies of one vector, whose ties
// only that way sees.
bool OrderedScan::may_defer_at_once(uint64_t k) const {
  const auto& candidates = result_.candidates;
  if (k == 0 || depth_ > 0 || !seen_.empty() || stage_.margin >= 1 || result_.scanned_vectors ||
      spec_.row_filter != nullptr || reranker_.table().prefetch_limit() > 0)
    return false;
  const auto cached = static_cast<size_t>(std::ranges::count_if(
      candidates, [](const Candidate& candidate) { return candidate.cached != kExcluded; }));
  return cached > std::max<uint64_t>(k, candidates.size() / 2);
}

// Moves the cached candidates to the front, and returns their number. The candidate with the
// highest key always comes last, since it bounds those of the next round.
size_t OrderedScan::gather_cached_front(size_t k) {
  auto& candidates = result_.candidates;
  std::iter_swap(std::max_element(candidates.begin(), candidates.end()), candidates.end() - 1);
  const auto is_cached = [](const Candidate& row) { return row.cached != kExcluded; };
  const std::span front(candidates.begin(),
                        std::partition(candidates.begin(), candidates.end() - 1, is_cached));
  // The choice of these must not depend on their true distances.
  sampled_.clear();
  sampled_.reserve(kSampledKeyErrors);
  for (size_t at = 0; at < front.size(); at += divide_up(front.size(), kSampledKeyErrors))
    sampled_.push_back(front[at]);
  const auto likely = front.first(std::min(front.size(), likely_reads(k) + 1));
  partial_sort_by_cached_key(front, likely.size());
  // Where near rows lie deep among the keys, a sample is too little to check the margin on.
  if (uses_fine_codes_) {
    const Key deepest = std::ranges::max(likely, std::less()).position.key;
    const auto depth = std::ranges::count_if(
        front, [deepest](const Candidate& row) { return row.position.key <= deepest; });
    if (std::cmp_greater(2 * depth, front.size())) return 0;
  }
  // If the last row has many copies, all would be read. Taken one by one, they are seen to tie.
  const auto copies = std::ranges::count(front, front[k - 1].cached, &Candidate::cached);
  return std::cmp_greater(copies, kTiesBeforeReturning) ? 0 : front.size();
}

void OrderedScan::sort_candidates() {
  if (spec_.k && may_defer_at_once(*spec_.k)) cached_front_ = gather_cached_front(*spec_.k);
  const auto rest = std::span(result_.candidates).subspan(cached_front_);
  if (!std::is_sorted(rest.begin(), rest.end())) std::sort(rest.begin(), rest.end());
}

// A candidate whose cached vector bounds its distance is read only if it comes to be the nearest.
// That saves nothing if the bound is its key. And copies of one vector, which share a key, are read
// at once, so that their ties are seen.
bool OrderedScan::may_defer(size_t place) const {
  const Candidate& candidate = result_.candidates[place];
  const Key key = candidate.position.key;
  return !uses_fine_codes_ && candidate.cached != kExcluded && candidate.cached != key &&
         (place == 0 || result_.candidates[place - 1].position.key != key);
}

// Dead rows do not count. Most deferred rows are never read, so they are taken to be as often dead
// as those that were.
void OrderedScan::count_deferred_rows() {
  if (uncounted_rows_ == 0) return;
  count_reads(std::exchange(uncounted_rows_, 0) * (resolved_.visible + 1) / (resolved_.all + 1));
}

// Returns whether the row may still be returned.
bool OrderedScan::defer(const Candidate& candidate) {
  const Distance least(uses_fine_codes_ ? prepared_->distance(candidate.refined)
                                        : prepared_->bound(round_.scoring, candidate.cached));
  if (!spec_.admits(least) || !passes_filter(candidate.id)) return false;
  reranked_.push({least, candidate.id, uses_fine_codes_, !uses_fine_codes_});
  return true;
}

void OrderedScan::defer_at_once() {
  const auto front = std::span(result_.candidates).first(cached_front_);
  const auto wanted = front.first(spec_.k.value_or(1));
  // Only the caller's test reads a row that was ranked by its fine code.
  if (!uses_fine_codes_ || spec_.test) {
    for (const Candidate& candidate : wanted) reranker_.table().prefetch(candidate.id);
  }
  if (!uses_fine_codes_) {
    uncounted_rows_ += std::ranges::count_if(
        front, [&](const Candidate& row) { return row.position.key <= wanted.back().cached; });
  }
  std::sort(sampled_.begin(), sampled_.end());
  for (const Candidate& candidate : sampled_)
    key_errors_->add(round_.scoring, candidate, from_key(candidate.cached));
  taken_ = cached_front_;
  const size_t likely = std::min(front.size(), likely_reads(wanted.size()));
  for (const Candidate& candidate : front.first(likely)) defer(candidate);
  reserve_ = front.subspan(likely);
  if (reserve_.empty()) return;
  const Distance bound(prepared_->bound(round_.scoring, reserve_.front().cached));
  reranked_.push({.distance = bound, .bounded = true});
}

void OrderedScan::defer_reserve() {
  for (const Candidate& candidate : std::exchange(reserve_, {})) defer(candidate);
}

// If the nearest row has only a bound, gives it its distance, and returns true.
bool OrderedScan::resolve_nearest() {
  const RankedRow row = reranked_.top();
  if (!row.bounded) return false;
  pg::poll();
  reranked_.pop();
  if (row.id == kNoRow) {
    defer_reserve();
    return true;
  }
  const std::optional<Distance> distance = read_distance(row.id);
  ++resolved_.all;
  resolved_.visible += distance.has_value();
  if (distance && spec_.admits(*distance)) reranked_.push({*distance, row.id});
  return true;
}

}  // namespace gpuivfpq
