// Moves lists between the card and host memory, so that the card holds those that are probed most,
// whichever index they belong to. docs/design.md, "Larger than the card", explains it.
#pragma once

#include <map>
#include <vector>

#include "cache/cached_index.h"

namespace gpuivfpq {

struct MemoryLimits {
  size_t card = 0;
  size_t host = 0;

  bool operator==(const MemoryLimits&) const = default;
};

// Make one for each use: no index may come, go or grow while it lives.
class ListMover {
 public:
  ListMover(std::vector<CachedIndex*> indexes, MemoryLimits limits);

  // Moves the coldest lists to host memory until the rest fit on the card, or the hottest to free
  // room on the card until the rest fit in host memory. Returns whether both limits hold then.
  bool fit();
  // Brings hot lists to the card, into free room or in the place of clearly colder ones. One call
  // moves only as much as searches can wait for.
  void rebalance();

 private:
  CachedIndex* with_coldest_list() const;
  CachedIndex* with_hottest_list() const;
  size_t longest_displacing_list() const;
  bool is_time_to_stop() const;
  bool make_room(CachedIndex& index, size_t bytes);
  bool move_next(CachedIndex& index, Location to);

  std::vector<CachedIndex*> indexes_;
  MemoryLimits limits_;
  Time started_ = now();
  size_t card_bytes_ = 0;
  size_t host_bytes_ = 0;
  size_t moved_bytes_ = 0;
  std::map<const CachedIndex*, size_t> passed_over_;  // lists that were too long for the card
};

}  // namespace gpuivfpq
