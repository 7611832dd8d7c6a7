// Remembers whether this backend's latest reads of a relation found their pages in its buffers.
// Prefetching would only slow a search of a cached table, so it waits for a miss.
#pragma once

#include <array>

#include "postgres/server.h"

namespace gpuivfpq {

class RecentMisses {
 public:
  // Relations share a fixed number of these. At worst, a cached one is prefetched needlessly.
  static RecentMisses& of(Oid relation) {
    static std::array<RecentMisses, 251> all;
    return all[relation % all.size()];
  }

  bool any() const { return reads_left_ > 0; }
  void note_hit() { reads_left_ -= any() ? 1 : 0; }

  // Runs a function that reads one row or value, notes whether it missed, and returns its result.
  template <class Read>
  auto watch(Read read) {
    const int64 before = misses();
    const auto result = read();
    if (misses() != before) {
      reads_left_ = kReadsRemembered;
    } else {
      note_hit();
    }
    return result;
  }

 private:
  // Waiting for one page from a fast disk costs about as much as this many needless prefetches.
  static constexpr uint8_t kReadsRemembered = 64;

  static int64 misses() { return pgBufferUsage.shared_blks_read + pgBufferUsage.local_blks_read; }

  uint8_t reads_left_ = 0;
};

}  // namespace gpuivfpq
