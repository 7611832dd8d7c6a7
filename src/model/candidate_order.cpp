#include "model/candidate_order.h"

#include <algorithm>
#include <array>
#include <bit>

namespace gpuivfpq {
namespace {

constexpr size_t kMaskBits = 64;
constexpr uint32_t kBuckets = 256;
// The buckets cover the values from the highest down to an eighth of it. Lower ones share the first
// bucket, or else one row at distance 0 would crowd all the others into the last.
constexpr Key kWidestRange = 3 << 23;

// Returns a key that at least `count` of the candidates do not exceed, and as a rule few more.
Key key_covering(std::span<const Candidate> candidates, size_t count) {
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
  for (size_t covered = 0; covered < count;) covered += sizes[buckets++];
  return first + std::min(highest - first, (buckets << shift) - 1);
}

}  // namespace

// The processor cannot predict how two keys compare. So a histogram first rules out most of the
// candidates, in loops that have no such branch.
void partial_sort_by_cached_key(std::span<Candidate> candidates, size_t count) {
  const Key limit = key_covering(candidates, count);
  size_t kept = 0;
  for (size_t first = 0; first < candidates.size(); first += kMaskBits) {
    const auto part = candidates.subspan(first, std::min(kMaskBits, candidates.size() - first));
    uint64_t mask = 0;
    for (size_t i = 0; i < part.size(); ++i) mask |= uint64_t{part[i].cached <= limit} << i;
    for (; mask != 0; mask &= mask - 1) std::swap(candidates[kept++], part[std::countr_zero(mask)]);
  }
  std::ranges::sort(candidates.first(kept), {}, &Candidate::cached);
}

}  // namespace gpuivfpq
