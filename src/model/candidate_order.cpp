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
// bucket, or else one row at distance 0 would crowd all the others into the last.
constexpr Key kWidestRange = 3 << 23;

// Returns a key that at least `count` of the candidates do not exceed, and as a rule few more.
// Returns nothing if that key would leave most of them.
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

// The processor cannot predict how two keys compare. So a histogram first rules out most of the
// candidates, in loops that have no such branch.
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
