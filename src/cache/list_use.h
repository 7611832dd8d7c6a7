// Tracks how often each list of one cached index is probed, and whether it is on the card or in
// host memory. A list's heat is the number of its recent probes.
#pragma once

#include <deque>
#include <optional>
#include <vector>

#include "cache/time.h"
#include "engine/engine.h"

namespace gpuivfpq {

// Each call must be given the same ResidentIndex. A call that throws changes nothing.
class ListUse {
 public:
  explicit ListUse(uint32_t lists) : lists_(lists) {}

  // Call this when a list gets its first rows, which the engine puts on the card.
  void add(uint32_t list) { on_card_.push_front(list); }
  void note_search(uint64_t lists_probed);
  // Ages the heat, adds the engine's latest counts, and sorts the lists by it.
  void review(ResidentIndex& index, Time time);

  bool is_spilled() const { return !on_host_.empty(); }
  // Returns the share of the recent probes whose lists were in host memory at the last review.
  float host_share() const { return is_spilled() ? host_share_ : 0; }
  float heat(uint32_t list) const { return even_heat_ + (heat_.empty() ? 0 : heat_[list]); }
  // Returns the part of the heat that all of this index's lists have alike.
  float even_heat() const { return even_heat_; }

  // Returns the list that is next in line to move to `to`: the hottest in host memory, or the
  // coldest on the card.
  std::optional<uint32_t> next(Location to) const;
  void move_next(ResidentIndex& index, Location to);
  // Sends the next list to the end of the line, until the next review.
  void pass_over(Location to);

 private:
  std::deque<uint32_t>& line_for(Location to) {
    return to == Location::kCard ? on_host_ : on_card_;
  }

  uint32_t lists_;
  // The engine counts by list only while the index is spilled. Other probes add to every list's
  // heat alike.
  float even_heat_ = 0;
  std::vector<float> heat_;        // [lists], or empty
  std::vector<uint32_t> counted_;  // [lists], or empty: the engine's counts at the last review
  std::deque<uint32_t> on_card_;   // the coldest is last
  std::deque<uint32_t> on_host_;   // the hottest is last
  float host_share_ = 0;
  Time reviewed_ = now();
};

}  // namespace gpuivfpq
