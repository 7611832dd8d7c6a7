// A background trainer runs jobs of one database, and then exits. It launches its own successor if
// the next job is elsewhere. After an error its status is 1, and the postmaster starts it again.
#include "postgres/database.h"
#include "postgres/guard.h"
#include "training_queue/jobs.h"
#include "training_queue/launch.h"
#include "upkeep/background_worker.h"
#include "upkeep/index_job.h"
#include "upkeep/survey.h"

namespace gpuivfpq {
namespace {

// The pause after a failure doubles from two seconds, so these retries span half an hour.
constexpr int kMostRetries = 10;
// A survey soon passes over a database in which it fails, since the others wait.
constexpr int kMostSurveyRetries = 2;
// A trainer that has to wait longer does so outside any database.
constexpr std::chrono::seconds kLongestStay(2);
constexpr long kNapMilliseconds = 50;

enum class Connection { kNone, kStarted, kMade };

Connection connection = Connection::kNone;
std::optional<Job> current_job;

void retry_or_give_up(const Job& job) {
  const bool retry = job.failures < (job.is_survey() ? kMostSurveyRetries : kMostRetries);
  if (!retry && job.kind != Job::Kind::kListIndexes) return remove_job(job);
  change_job(job, [&](Job& queued) {
    queued.failures = retry ? job.failures + 1 : 0;
    queued.lock_failures = 0;
    queued.due = now() + std::chrono::seconds(1 << queued.failures);
    if (!retry) queued.kind = Job::Kind::kFindDatabase;
  });
}

// An error ends the process, so this is where a failed job is dealt with.
void clean_up(int status, Datum /*argument*/) {
  pg::guard([&] {
    if (status != 0) expect_trainer();
    if (current_job && connection == Connection::kStarted &&
        current_job->kind != Job::Kind::kFindDatabase) {
      abandon_database(current_job->database);
    } else if (current_job) {
      retry_or_give_up(*current_job);
    }
    leave_queue();
  });
}

void run_job(const Job& job) {
  current_job = job;
  if (connection == Connection::kNone) {
    connection = Connection::kStarted;
    // Like autovacuum, it goes on in a database that has been closed to connections.
    connect_to_database(job.kind == Job::Kind::kFindDatabase ? InvalidOid : job.database,
                        BGWORKER_BYPASS_ALLOWCONN);
    connection = Connection::kMade;
  }
  pg::call([] {
    SetCurrentStatementStartTimestamp();
    StartTransactionCommand();
    PushActiveSnapshot(GetTransactionSnapshot());
  });
  job.is_survey() ? continue_survey(job) : run_index_job(job);
  current_job.reset();
  pg::call([] {
    PopActiveSnapshot();
    CommitTransactionCommand();
    pgstat_report_activity(STATE_IDLE, nullptr);
  });
}

bool must_leave_before(const Job& job) {
  if (connection == Connection::kNone) return false;
  return (job.kind != Job::Kind::kFindDatabase && job.database != MyDatabaseId) ||
         job.due > now() + kLongestStay || (OidIsValid(MyDatabaseId) && pg::database_has_waiter());
}

// Returns the exit status.
int run() {
  note_trainer_started();
  pg::call([] { before_shmem_exit(clean_up, 0); });
  while (const std::optional<NextJob> next = next_job()) {
    reload_if_asked();
    if (must_leave_before(next->job)) {
      expect_trainer();
      leave_queue();
      // With no slot for a successor, this trainer has the postmaster restart it in its own.
      return launch_trainer() ? 0 : 1;
    }
    launch_trainer_if_wanted();
    if (next->claimed) {
      run_job(next->job);
    } else {
      pg::sleep(kNapMilliseconds);
    }
  }
  return 0;
}

}  // namespace
}  // namespace gpuivfpq

extern "C" PGDLLEXPORT void gpuivfpq_trainer_main(Datum /*argument*/) {
  gpuivfpq::start_background_worker();
  proc_exit(gpuivfpq::pg::guard(gpuivfpq::run));
}
