#include "cache/list_mover.h"

#include <cmath>
#include <tuple>
#include <utility>

#include "engine/error.h"

namespace gpuivfpq {
namespace {

// Searches wait for a rebalancing, so it ends at either of these.
constexpr std::chrono::milliseconds kLongestRebalancing(20);
constexpr size_t kMostRebalancedBytes = size_t{512} << 20;
// A list displaces none of a busy index if it would take more than the card's room for lists
// divided by this.
constexpr size_t kOversizeDivisor = 4;
// After this many such lists, an index gets no further turn in one rebalancing.
constexpr size_t kMostPassedOver = 16;

// The margin is beyond the noise of the counts, so that lists of equal use keep their places.
bool is_clearly_hotter(float heat, float other) {
  return heat > 1.25F * other + 4 * std::sqrt(other + 1);
}

}  // namespace

ListMover::ListMover(std::vector<CachedIndex*> indexes, MemoryLimits limits)
    : indexes_(std::move(indexes)), limits_(limits) {
  for (const CachedIndex* index : indexes_) {
    card_bytes_ += index->card_bytes();
    host_bytes_ += index->host_bytes();
  }
}

// Loading is no search, so an index that is being loaded gives way to every busy one. Idle indexes
// give way to it, since it was used last.
CachedIndex* ListMover::with_coldest_list() const {
  CachedIndex* coldest = nullptr;
  std::tuple<bool, float, Time> least;
  for (CachedIndex* index : indexes_) {
    const std::optional<uint32_t> list = index->list_use().next(Location::kHost);
    if (!list) continue;
    const bool busy = index->is_busy(started_);
    const std::tuple claim(busy, busy ? index->list_use().heat(*list) : 0, index->last_used());
    if (coldest == nullptr || claim < least) std::tie(coldest, least) = std::pair(index, claim);
  }
  return coldest;
}

CachedIndex* ListMover::with_hottest_list() const {
  CachedIndex* hottest = nullptr;
  float most = -1;
  for (CachedIndex* index : indexes_) {
    const auto passed = passed_over_.find(index);
    if (passed != passed_over_.end() && passed->second == kMostPassedOver) continue;
    const std::optional<uint32_t> list = index->list_use().next(Location::kCard);
    if (list && index->list_use().heat(*list) > most)
      std::tie(hottest, most) = std::pair(index, index->list_use().heat(*list));
  }
  return hottest;
}

bool ListMover::move_next(CachedIndex& index, Location to) {
  const size_t bytes = index.next_list_bytes(to);
  const size_t slack = index.host_bytes() / kHostSlackDivisor;
  if (to == Location::kHost && host_bytes_ + std::max(bytes, slack) > limits_.host) return false;
  card_bytes_ -= index.card_bytes();
  host_bytes_ -= index.host_bytes();
  const bool moved =
      unless_out_of_memory([&] { index.list_use().move_next(*index.resident(), to); });
  card_bytes_ += index.card_bytes();
  host_bytes_ += index.host_bytes();
  moved_bytes_ += bytes;
  return moved;
}

bool ListMover::fit() {
  while (card_bytes_ > limits_.card) {
    CachedIndex* coldest = with_coldest_list();
    if (coldest == nullptr || !move_next(*coldest, Location::kHost)) return false;
  }
  while (host_bytes_ > limits_.host) {
    CachedIndex* hottest = with_hottest_list();
    if (hottest == nullptr ||
        card_bytes_ + hottest->next_list_bytes(Location::kCard) > limits_.card ||
        !move_next(*hottest, Location::kCard))
      return false;
  }
  return true;
}

size_t ListMover::longest_displacing_list() const {
  size_t fixed = 0;
  size_t claimed = 0;
  for (const CachedIndex* index : indexes_) {
    fixed += index->fixed_bytes();
    claimed += index->is_busy(started_) ? index->card_bytes() : index->fixed_bytes();
  }
  const auto room_beside = [&](size_t taken) {
    return limits_.card - std::min(limits_.card, taken);
  };
  return std::max(room_beside(fixed) / kOversizeDivisor, room_beside(claimed));
}

bool ListMover::is_time_to_stop() const {
  return moved_bytes_ > kMostRebalancedBytes || now() > started_ + kLongestRebalancing;
}

// Moves clearly colder lists off the card, until the index's hottest list in host memory fits.
bool ListMover::make_room(CachedIndex& index, size_t bytes) {
  const float heat = index.list_use().heat(index.list_use().next(Location::kCard).value_or(0));
  while (card_bytes_ + bytes > limits_.card) {
    CachedIndex* coldest = with_coldest_list();
    if (coldest == nullptr) return false;
    const ListUse& use = coldest->list_use();
    // Within one index, the even heat would only hide the difference.
    const float shared = coldest == &index ? use.even_heat() : 0;
    const float other = use.heat(use.next(Location::kHost).value_or(0));
    if (!is_clearly_hotter(heat - shared, other - shared) ||
        !move_next(*coldest, Location::kHost) || is_time_to_stop())
      return false;
  }
  return true;
}

void ListMover::rebalance() {
  while (CachedIndex* hottest = with_hottest_list()) {
    ListUse& use = hottest->list_use();
    const size_t bytes = hottest->next_list_bytes(Location::kCard);
    if (card_bytes_ + bytes > limits_.card && bytes > longest_displacing_list()) {
      use.pass_over(Location::kCard);
      ++passed_over_[hottest];
    } else if (!make_room(*hottest, bytes) || !move_next(*hottest, Location::kCard)) {
      return;
    }
    if (is_time_to_stop()) return;
  }
}

}  // namespace gpuivfpq
