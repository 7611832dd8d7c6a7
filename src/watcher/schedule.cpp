#include "watcher/schedule.h"

#include <algorithm>

#include "ipc/control.h"

namespace gpuivfpq {
namespace {

using std::chrono::seconds;

// A pass begins when the reservoir is full, or the searches have paused, or at the latest after the
// longer of these times.
constexpr seconds kShortestCollection(1);
constexpr seconds kLongestCollection(10);
// A scan of the table costs nearly as much for one sample as for hundreds. So a nearly empty
// reservoir also waits this many times as long as the last pass took.
constexpr double kPassesOfPatience = 4;
// Changing databases takes a new process, so an index of another database waits this much longer.
constexpr seconds kTimeInOneDatabase(10);

Time due_time(const SampleSlot& slot) {
  const SampleSlot::Schedule& schedule = slot.schedule;
  if (slot.pass.size > 0) return schedule.not_before;
  const double empty = 1 - slot.waiting.fill();
  const Time collected = empty == 0 ? slot.first_sampled + kShortestCollection
                                    : std::min(slot.last_sampled + kShortestCollection,
                                               slot.first_sampled + kLongestCollection);
  const auto patience = std::chrono::duration_cast<Time::duration>(kPassesOfPatience * empty *
                                                                   schedule.last_pass_took);
  return std::max({schedule.not_before, collected, schedule.last_pass_ended + patience});
}

}  // namespace

bool has_samples(SampleStore& store) {
  const LWLockGuard guard(store.lock());
  return std::ranges::any_of(store.slots(), &SampleSlot::has_samples);
}

// Each step sets its slot's `not_before`, so the slots that are due take turns.
SampleSlot* next_due(SampleStore& store) {
  const LWLockGuard guard(store.lock());
  const Time time = now();
  SampleSlot* next = nullptr;
  Time earliest = Time::max();
  for (SampleSlot& slot : store.slots()) {
    if (!slot.has_samples()) continue;
    Time due = due_time(slot);
    if (due > time) continue;
    if (slot.index.database != MyDatabaseId) due += kTimeInOneDatabase;
    if (due < earliest) {
      earliest = due;
      next = &slot;
    }
  }
  return next;
}

}  // namespace gpuivfpq
