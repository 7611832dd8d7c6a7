// A random sample of an index's searches, in which every role has an equal share of the places.
//
// Each search draws a priority between 0 and 1. The reservoir holds exactly those searches of a
// role whose priority is below that role's threshold, and lowers a threshold when it overflows. So
// a search that it holds stands for 1 / threshold searches, however many there have been.
//
// It lives in shared memory. Only admits() may be called without the lock.
#pragma once

#include <array>
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>

namespace gpuivfpq {

class Reservoir {
 public:
  static constexpr size_t kCapacity = 256;

  struct Entry {
    uint64_t handle;  // the caller's name for the sample
    double priority;
    uint32_t role;
    uint32_t bytes;
  };

  Reservoir() { clear(); }

  bool admits(uint32_t role, double priority) const { return priority < threshold(role); }
  // The entry must have been admitted. Call evict() afterwards, until it returns nothing.
  void add(const Entry& entry);
  // Removes an entry if there are too many, or if there are several and they exceed `most_bytes`.
  std::optional<Entry> evict(size_t most_bytes);
  void clear();

  std::span<const Entry> entries() const { return {entries_.data(), size_}; }
  // Returns the number of searches that an entry stands for.
  double weight(const Entry& entry) const { return 1 / threshold(entry.role); }
  // Returns the share of the places that is taken, or 1 once any search has been left out.
  double fill() const { return overflowed_ ? 1 : static_cast<double>(size_) / kCapacity; }

 private:
  // Each of the first roles to come has a stratum of its own, and all others share the last.
  static constexpr size_t kStrata = 32;
  static constexpr uint32_t kNoRole = 0;

  size_t stratum_of(uint32_t role) const;
  double threshold(uint32_t role) const {
    return thresholds_[stratum_of(role)].load(std::memory_order_relaxed);
  }

  std::array<std::atomic<uint32_t>, kStrata> roles_;
  std::array<std::atomic<double>, kStrata> thresholds_;
  std::array<uint32_t, kStrata> counts_;
  std::array<Entry, kCapacity + 1> entries_;
  size_t size_;
  size_t bytes_;
  bool overflowed_;
};

}  // namespace gpuivfpq
