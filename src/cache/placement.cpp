#include "cache/placement.h"

#include <algorithm>
#include <bit>
#include <tuple>
#include <utility>

namespace gpuivfpq {
namespace {

// A worker is saturated from the first share of its time on, and has time to spare below the
// second.
constexpr float kSaturated = 0.85F;
constexpr float kUnhurried = 0.5F;
// An index is copied only if it has this share of its workers' requests.
constexpr float kLeastShareOfRequests = 0.125F;
constexpr std::chrono::minutes kUnneededCopy(1);

bool has(WorkerSet set, uint32_t worker) { return (set >> worker & 1) != 0; }

// Smaller differences in the load are noise, and leave the choice to the sizes.
int busy_quarters(const WorkerLoad& load) { return static_cast<int>(4 * load.busy); }

bool fits(const WorkerLoad& load, uint64_t bytes) {
  return load.budget == 0 || load.index_bytes + bytes <= load.budget;
}

// Returns the usable worker with the lowest `rank`.
template <class Rank>
std::optional<uint32_t> best_worker(WorkerLoads loads, WorkerSet excluded, Rank rank) {
  std::optional<uint32_t> best;
  for (uint32_t worker = 0; worker < loads.size(); ++worker) {
    if (!loads[worker].usable || has(excluded, worker)) continue;
    if (!best || rank(loads[worker]) < rank(loads[*best])) best = worker;
  }
  return best;
}

}  // namespace

std::optional<uint32_t> choose_worker(WorkerLoads loads, uint64_t bytes, WorkerSet excluded,
                                      bool must_fit) {
  // A card that has not been opened yet is taken to be like the largest.
  const uint64_t largest = std::ranges::max(loads, {}, &WorkerLoad::budget).budget;
  const std::optional<uint32_t> best = best_worker(loads, excluded, [&](const WorkerLoad& load) {
    const uint64_t budget = load.budget != 0 ? load.budget : largest;
    return std::tuple(
        !fits(load, bytes), load.budget != 0 && bytes > load.budget, busy_quarters(load),
        static_cast<double>(load.index_bytes + bytes) / static_cast<double>(budget + 1));
  });
  return best && (!must_fit || fits(loads[*best], bytes)) ? best : std::nullopt;
}

std::optional<uint32_t> least_busy_worker(WorkerLoads loads, WorkerSet excluded) {
  return best_worker(loads, excluded, [](const WorkerLoad& load) {
    return std::pair(busy_quarters(load) + 2 * static_cast<int>(load.other_contexts),
                     load.index_bytes);
  });
}

uint32_t Placement::copy_for(uint32_t client) const {
  // Process ids often come in even steps, which a multiplicative hash spreads out.
  const uint64_t hash = static_cast<uint32_t>(client * 0x9E3779B1U);
  WorkerSet rest = copies;
  for (uint64_t skipped = hash * std::popcount(copies) >> 32; skipped > 0; --skipped)
    rest &= rest - 1;
  return std::countr_zero(rest);
}

void Placement::review(WorkerLoads loads, uint64_t bytes, Time time) {
  const std::chrono::duration<float> elapsed = time - std::exchange(reviewed, time);
  const float rate = static_cast<float>(std::exchange(requests, 0)) / elapsed.count();
  if ((copies & ~spilled) != 0) copies &= ~spilled;
  float least_busy = 1;
  float total_busy = 0;
  float total_rate = 0;
  for (uint32_t worker = 0; worker < loads.size(); ++worker) {
    if (!has(copies, worker)) continue;
    least_busy = std::min(least_busy, loads[worker].busy);
    total_busy += loads[worker].busy;
    total_rate += loads[worker].requests_per_second;
  }
  const bool weighs = rate >= kLeastShareOfRequests * total_rate;
  const auto others = static_cast<float>(std::popcount(copies) - 1);
  if (others == 0 || (weighs && total_busy > kUnhurried * others)) {
    needed_all_copies = time;
  } else if (time > needed_all_copies + kUnneededCopy) {
    copies ^= std::bit_floor(copies);
    needed_all_copies = time;
  }

  if (new_copy && (*new_copy >= loads.size() || !loads[*new_copy].usable)) new_copy.reset();
  if (new_copy) return;
  const bool is_spilled = (std::exchange(spilled, 0) & copies) != 0;
  if (!is_spilled && (!weighs || least_busy < kSaturated)) return;
  const std::optional<uint32_t> spare =
      choose_worker(loads, std::max(bytes, spilled_bytes), copies, true);
  if (!spare || loads[*spare].busy >= kUnhurried) return;
  new_copy = spare;
  // The mark stays, so that a later review drops these copies once the new one has joined them.
  if (is_spilled) spilled = copies;
}

}  // namespace gpuivfpq
