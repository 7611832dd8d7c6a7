#include "training_queue/launch.h"

#include "ipc/control.h"
#include "postgres/guard.h"

namespace gpuivfpq {
namespace {

constexpr const char* kName = "gpuivfpq trainer";
constexpr const char* kFunction = "gpuivfpq_trainer_main";
// The postmaster restarts a trainer this long after it exits with status 1.
constexpr int kRestartSeconds = 1;
// A trainer that has not started after this long is no longer expected.
constexpr std::chrono::seconds kLongestStart(5);
constexpr std::chrono::seconds kPauseWithoutSlot(1);

}  // namespace

void launch_trainer_if_wanted() {
  TrainerControl& shared = control().trainer;
  if (!shared.wanted && !shared.survey_wanted) return;
  const Time time = now();
  Time due = shared.next_launch;
  if (time < due || !shared.next_launch.compare_exchange_strong(due, time + kLongestStart)) return;
  if (launch_trainer()) return;
  shared.next_launch = now() + kPauseWithoutSlot;
  if (shared.lack_of_slot_logged.exchange(true)) return;
  pg::report(LOG, "gpuivfpq cannot start its trainer: no background worker slot is free",
             "Raise max_worker_processes, or call gpuivfpq_train().");
}

void request_first_survey() {
  TrainerControl& shared = control().trainer;
  if (!shared.first_survey_requested.exchange(true)) shared.survey_wanted = true;
}

void register_trainer_if_preloaded() {
  if (!process_shared_preload_libraries_in_progress || IsBinaryUpgrade) return;
  BackgroundWorker worker = describe_worker(kName, kFunction, kRestartSeconds);
  worker.bgw_start_time = BgWorkerStart_RecoveryFinished;
  RegisterBackgroundWorker(&worker);
}

// If no process has launched a trainer yet, the postmaster has started this one of its own accord:
// because the library is preloaded, or because a trainer was at work when a backend crashed.
void note_trainer_started() {
  TrainerControl& shared = control().trainer;
  if (shared.next_launch.exchange(now()) == Time()) request_first_survey();
  shared.lack_of_slot_logged = false;
}

void expect_trainer() { control().trainer.next_launch = now() + kLongestStart; }

bool launch_trainer() { return launch_worker(kName, kFunction, kRestartSeconds); }

}  // namespace gpuivfpq
