// The background trainer runs the jobs of one database, and then exits. Its status is 0 if no job
// is left. Otherwise it is 1, as after an error, so that the postmaster starts the trainer again.
#include <algorithm>

#include "access/callbacks.h"
#include "postgres/database.h"
#include "storage/generations.h"
#include "training_queue/jobs.h"
#include "training_queue/requests.h"
#include "upkeep/assessment.h"
#include "upkeep/background_worker.h"
#include "upkeep/retrain.h"
#include "upkeep/trainer_throttle.h"

extern "C" {
#include <utils/snapmgr.h>
}

namespace gpuivfpq {
namespace {

// The pause after a failure doubles from two seconds, so these attempts span half an hour.
constexpr int kMaxAttempts = 10;
// VACUUM or ANALYZE still has the table locked when it queues a job. Waiting for that lock would
// cancel an autovacuum, so the trainer tries again after a pause that doubles up to a minute.
constexpr TimestampTz kLockInterval = USECS_PER_SEC / 4;
constexpr int kMaxDoublings = 8;
constexpr long kNapMilliseconds = 50;

// The retry is scheduled before the attempt, because an error ends the process.
void schedule_retry(TrainingJob job) {
  if (++job.attempts > kMaxAttempts) return remove_job(job);
  job.due = GetCurrentTimestamp() + (USECS_PER_SEC << job.attempts);
  update_job(job);
}

void train_if_due(Relation table, Relation index) {
  const char* reason = assess(table, index);
  if (reason == nullptr) return clear_unfinished_training(index);
  const std::string name = pg::full_name(index);
  pgstat_report_activity(STATE_RUNNING, ("gpuivfpq_train: " + name).c_str());
  const TimestampTz began = GetCurrentTimestamp();
  const TrainerThrottle throttle(table, index);
  if (!retrain(table, index)) return;
  const Meta meta = read_meta(index);
  pg::report(
      LOG,
      format("gpuivfpq trained index \"%s\", since %s: %llu rows in %u lists, in %.1f s",
             name.c_str(), reason, static_cast<unsigned long long>(meta.trained_rows),
             meta.shape.lists, static_cast<double>(GetCurrentTimestamp() - began) / USECS_PER_SEC));
}

// Returns false if the table or the index is locked. The job is done if its index has been dropped,
// or was never committed.
bool try_job(const TrainingJob& job) {
  const bool locked = pg::call([&] {
    return ConditionalLockRelationOid(job.table, ShareUpdateExclusiveLock) &&
           ConditionalLockRelationOid(job.index, ShareUpdateExclusiveLock);
  });
  if (!locked) return false;
  if (pg::call([&] { return IndexGetRelation(job.index, true); }) != job.table) return true;
  Relation table = pg::call([&] { return table_open(job.table, NoLock); });
  Relation index = pg::call([&] { return index_open(job.index, NoLock); });
  if (index->rd_indam != nullptr && index->rd_indam->ambuild == build_index &&
      may_auto_train(index)) {
    train_if_due(table, index);
  }
  pg::call([&] {
    index_close(index, NoLock);
    table_close(table, NoLock);
  });
  return true;
}

void run_job(TrainingJob job) {
  schedule_retry(job);
  pg::call([] {
    SetCurrentStatementStartTimestamp();
    StartTransactionCommand();
    PushActiveSnapshot(GetTransactionSnapshot());
  });
  if (try_job(job)) {
    // The job is removed while the table is still locked. Otherwise a new request could be
    // discarded as a duplicate of this one.
    remove_job(job);
  } else {
    job.due = GetCurrentTimestamp() + (kLockInterval << job.lock_failures);
    job.lock_failures = std::min(job.lock_failures + 1, kMaxDoublings);
    update_job(job);
  }
  pg::call([] {
    PopActiveSnapshot();
    CommitTransactionCommand();
    pgstat_report_activity(STATE_IDLE, nullptr);
  });
}

// Connecting ends the process if the database has been dropped, so the job is out of the queue
// until the connection succeeds.
void connect(const TrainingJob& job) {
  remove_job(job);
  connect_to_database(job.database);
  add_job(job);
}

// Returns the exit status.
int run() {
  while (const std::optional<TrainingJob> job = first_job()) {
    reload_if_asked();
    const bool connected = OidIsValid(MyDatabaseId);
    if (connected && (job->database != MyDatabaseId || pg::database_has_waiter())) return 1;
    if (job->due > GetCurrentTimestamp()) {
      pg::sleep(kNapMilliseconds);
      continue;
    }
    if (!connected) connect(*job);
    run_job(*job);
  }
  return 0;
}

}  // namespace
}  // namespace gpuivfpq

extern "C" PGDLLEXPORT void gpuivfpq_trainer_main(Datum /*argument*/) {
  gpuivfpq::start_background_worker();
  proc_exit(gpuivfpq::pg::guard(gpuivfpq::run));
}
