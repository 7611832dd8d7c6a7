#include "search_samples/reservoir.h"

#include <algorithm>

namespace gpuivfpq {

size_t Reservoir::stratum_of(uint32_t role) const {
  for (size_t stratum = 0; stratum + 1 < kStrata; ++stratum) {
    const uint32_t owner = roles_[stratum].load(std::memory_order_relaxed);
    if (owner == role || owner == kNoRole) return stratum;
  }
  return kStrata - 1;
}

void Reservoir::add(const Entry& entry) {
  const size_t stratum = stratum_of(entry.role);
  roles_[stratum] = entry.role;
  ++counts_[stratum];
  entries_.at(size_++) = entry;
  bytes_ += entry.bytes;
}

// The largest stratum gives up its highest priority, which becomes its threshold.
std::optional<Reservoir::Entry> Reservoir::evict(size_t most_bytes) {
  if (size_ <= kCapacity && (bytes_ <= most_bytes || size_ <= 1)) return std::nullopt;
  const size_t stratum = std::ranges::max_element(counts_) - counts_.begin();
  Entry& highest = *std::ranges::max_element(
      std::span(entries_).first(size_), {},
      [&](const Entry& entry) { return stratum_of(entry.role) == stratum ? entry.priority : -1; });
  const Entry evicted = highest;
  highest = entries_[--size_];
  bytes_ -= evicted.bytes;
  --counts_[stratum];
  thresholds_[stratum] = evicted.priority;
  overflowed_ = true;
  return evicted;
}

void Reservoir::clear() {
  for (auto& role : roles_) role = kNoRole;
  for (auto& threshold : thresholds_) threshold = 1;
  counts_ = {};
  size_ = bytes_ = 0;
  overflowed_ = false;
}

}  // namespace gpuivfpq
