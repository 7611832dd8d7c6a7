// The watcher checks sampled searches against the truth. docs/design.md, "Watching recall",
// explains it. It exits when it has no samples, when another database's turn has come, and on any
// error. It launches its own successor in the second case, and otherwise a later search does.
#include <sys/stat.h>

#include <algorithm>
#include <optional>
#include <utility>

#include "ipc/control.h"
#include "postgres/database.h"
#include "postgres/guard.h"
#include "postgres/settings.h"
#include "search_samples/sampler.h"
#include "upkeep/background_worker.h"
#include "watcher/schedule.h"
#include "watcher/step.h"

extern "C" {
#include <common/relpath.h>
}

namespace gpuivfpq {
namespace {

using std::chrono::milliseconds;
using std::chrono::minutes;
using std::chrono::seconds;

// The watcher looks this often for a reason to leave.
constexpr milliseconds kNap(100);
constexpr seconds kIdleTimeBeforeExit(1);
// It may save up the work that it was allowed in this much time.
constexpr seconds kMostSavedTime(2);
constexpr seconds kPauseWhileLocked(1);
constexpr seconds kPauseAfterFailure(5);
// After this many failures in a row, an index loses its samples, and is left alone for longer.
constexpr int kMostFailures = 3;
constexpr minutes kPauseAfterMostFailures(10);

WatcherControl& shared() { return control().watcher; }

std::optional<Time> work_began;

// Makes the watcher rest for as long as gpuivfpq.watch_share demands after the work since
// `work_began`. That time counts whether it went to the processor or to the disk.
void charge_for_work() {
  if (!work_began) return;
  const Time began = *std::exchange(work_began, std::nullopt);
  const auto period =
      std::chrono::duration_cast<Time::duration>((now() - began) / settings().watch_share);
  shared().rest_until = std::max(shared().rest_until, began - kMostSavedTime) + period;
}

// Unlike pg::sleep(), this leaves a request to terminate for the caller, which exits quietly.
void nap(Time::duration time) {
  pg::call([&] {
    (void)WaitLatch(MyLatch, WL_LATCH_SET | WL_TIMEOUT | WL_EXIT_ON_PM_DEATH,
                    std::chrono::ceil<milliseconds>(time).count(), PG_WAIT_EXTENSION);
    ResetLatch(MyLatch);
  });
}

bool database_exists(const SampleSlot& slot) {
  char* path =
      pg::call([&] { return GetDatabasePath(slot.index.database, slot.database_tablespace); });
  struct stat status {};
  const bool exists = stat(path, &status) == 0;
  pfree(path);
  return exists;
}

void connect(Oid database) {
  connect_to_database(database);
  override_setting("track_counts", "off");  // its scans are not the users'
  override_setting("gpuivfpq.shared_worker", "on");
  override_setting("gpuivfpq.device", "auto");
}

class Watcher {
 public:
  explicit Watcher(SampleStore& store) : store_(store) {}

  // Returns whether a successor should be launched if there are samples.
  bool run() {
    for (Time busy = now(); now() - busy < kIdleTimeBeforeExit;) {
      if (must_leave()) return false;
      if (OidIsValid(MyDatabaseId) && pg::database_has_waiter()) {
        discard_if([](const SampleSlot& slot) { return slot.index.database == MyDatabaseId; });
        return true;
      }
      if (has_samples(store_)) busy = now();
      const Time::duration rest = shared().rest_until - now();
      SampleSlot* slot = rest.count() > 0 ? nullptr : next_due(store_);
      if (slot == nullptr) {
        nap(rest.count() > 0 ? std::min<Time::duration>(rest, kNap) : kNap);
      } else if (OidIsValid(MyDatabaseId) && slot->index.database != MyDatabaseId) {
        return true;
      } else {
        work_began = now();
        work_on(*slot);
        charge_for_work();
        busy = now();
      }
    }
    return true;
  }

 private:
  bool must_leave() {
    if (ProcDiePending != 0 || shared().is_displaced()) return true;
    pg::poll();
    // The setting may be off here and on in some sessions, so only a change to off ends the work.
    const bool was_on = settings().watch_recall;
    reload_if_asked();
    if (!was_on || settings().watch_recall) return false;
    discard_if([](const SampleSlot& /*slot*/) { return true; });
    return true;
  }

  template <class Condition>
  void discard_if(Condition condition) {
    for (SampleSlot& slot : store_.slots()) {
      if (condition(slot)) store_.discard(slot);
    }
  }

  void work_on(SampleSlot& slot) {
    SampleSlot::Schedule& schedule = slot.schedule;
    if (schedule.unfinished_steps == kMostFailures) {
      schedule = {};
      schedule.not_before = now() + kPauseAfterMostFailures;
      return store_.discard(slot);
    }
    if (!OidIsValid(MyDatabaseId) && !database_exists(slot)) return store_.discard(slot);
    // An error ends the process, so the retry is scheduled before the attempt.
    ++schedule.unfinished_steps;
    schedule.not_before = now() + kPauseAfterFailure;

    if (!OidIsValid(MyDatabaseId)) connect(slot.index.database);
    if (slot.pass.size == 0) store_.begin_pass(slot);
    const StepOutcome outcome = take_step(store_, slot);

    schedule.unfinished_steps = 0;
    schedule.not_before = now() + (outcome == StepOutcome::kLocked ? kPauseWhileLocked : seconds());
    if (outcome == StepOutcome::kIndexGone) {
      store_.discard(slot);
    } else if (slot.pass.repeated == slot.pass.size) {
      store_.end_pass(slot);
    }
  }

  SampleStore& store_;
};

bool marked_running = false;

void mark_stopped(int /*code*/, Datum /*argument*/) {
  if (!std::exchange(marked_running, false)) return;
  charge_for_work();  // of a step that has failed
  shared().last_change = now();
  shared().running = false;
}

void run() {
  if (shared().running.exchange(true)) return;
  marked_running = true;
  pg::call([] { before_shmem_exit(mark_stopped, 0); });
  // Each of these pauses applies only if the watcher fails, or is told to leave, before the next.
  shared().next_launch = now() + minutes(1);
  SampleStore& store = SampleStore::create();
  shared().next_launch = now() + kPauseAfterFailure;

  if (!Watcher(store).run()) return;
  // A backend that has just added a sample may have seen this process running, so look again.
  shared().next_launch = now();
  mark_stopped(0, 0);
  if (has_samples(store)) launch_watcher();
}

}  // namespace
}  // namespace gpuivfpq

extern "C" PGDLLEXPORT void gpuivfpq_watcher_main(Datum /*argument*/) {
  gpuivfpq::start_background_worker();
  gpuivfpq::pg::guard(gpuivfpq::run);
  proc_exit(0);
}
