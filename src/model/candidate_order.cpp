#include "model/candidate_order.h"

#include <algorithm>
#include <array>
#include <bit>
#include <optional>

namespace gpuivfpq {
namespace {

constexpr size_t kMaskBits = 64;
constexpr uint32_t kBuckets = 256;
// The buckets cover the values from the highest down to an eighth of it. Lower ones share the first
// bucket, or else one row at distance 0 would crowd all the others into the last. A key is a
// float's bits, so each halving of the value lowers it by 1 << 23.
constexpr Key kWidestRange = 3 << 23;

// Returns a limit that keeps at least `count` candidates, and usually only a few more. Returns
// nothing if it would keep more than half of them.
std::optional<Key> key_covering(std::span<const Candidate> candidates, size_t count) {
  Key lowest = kExcluded;
  Key highest = 0;
  for (const Candidate& candidate : candidates) {
    lowest = std::min(lowest, candidate.cached);
    highest = std::max(highest, candidate.cached);
  }
  const Key first = highest - std::min(highest - lowest, kWidestRange);
  const auto shift = std::bit_width((highest - first) / kBuckets);
  std::array<uint32_t, kBuckets> sizes{};
  for (const Candidate& candidate : candidates)
    ++sizes[(std::max(candidate.cached, first) - first) >> shift];
  uint32_t buckets = 0;
  size_t covered = 0;
  while (covered < count) covered += sizes[buckets++];
  if (2 * covered > candidates.size()) return std::nullopt;
  return first + (buckets << shift) - 1;
}

// Moves the candidates that do not exceed the limit to the front, and returns them.
std::span<Candidate> gather(std::span<Candidate> candidates, Key limit) {
  size_t kept = 0;
  for (size_t first = 0; first < candidates.size(); first += kMaskBits) {
    const auto part = candidates.subspan(first, std::min(kMaskBits, candidates.size() - first));
    uint64_t mask = 0;
    for (size_t i = 0; i < part.size(); ++i) mask |= uint64_t{part[i].cached <= limit} << i;
    for (; mask != 0; mask &= mask - 1) std::swap(candidates[kept++], part[std::countr_zero(mask)]);
  }
  return candidates.first(kept);
}

}  // namespace

// Most of a sort's time goes to mispredicted branches. So a histogram first rules out most of the
// candidates, in loops that do not branch on a key.
void partial_sort_by_cached_key(std::span<Candidate> candidates, size_t count) {
  const std::optional<Key> limit = key_covering(candidates, count);
  std::span<Candidate> front = limit ? gather(candidates, *limit) : candidates;
  if (front.size() > 2 * count) {
    std::ranges::nth_element(front, front.begin() + static_cast<ptrdiff_t>(count), {},
                             &Candidate::cached);
    front = front.first(count);
  }
  std::ranges::sort(front, {}, &Candidate::cached);
}

}  // namespace gpuivfpq
