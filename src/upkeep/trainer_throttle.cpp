#include "upkeep/trainer_throttle.h"

#include <algorithm>
#include <chrono>

#include "cache/time.h"
#include "postgres/database.h"
#include "postgres/guard.h"
#include "training_queue/launch.h"

extern "C" {
#include <postmaster/autovacuum.h>
#include <storage/pmsignal.h>
#include <storage/proc.h>
}

namespace gpuivfpq {
namespace {

constexpr std::chrono::milliseconds kCheckInterval(50);

Relation held_table = nullptr;
Relation held_index = nullptr;
Time next_check;

void pause_if_due() {
  int limit = VacuumCostLimit;
  double delay = VacuumCostDelay;
  if (autovacuum_vac_cost_limit > 0) limit = autovacuum_vac_cost_limit;
  if (autovacuum_vac_cost_delay >= 0) delay = autovacuum_vac_cost_delay;
  if (const auto* options = reinterpret_cast<const StdRdOptions*>(held_table->rd_options)) {
    const AutoVacOpts& own = options->autovacuum;
    if (own.vacuum_cost_limit > 0) limit = own.vacuum_cost_limit;
    if (own.vacuum_cost_delay >= 0) delay = own.vacuum_cost_delay;
  }
  if (!VacuumCostActive || VacuumCostBalance < limit) return;
  const double milliseconds = delay * std::min(4.0, static_cast<double>(VacuumCostBalance) / limit);
  VacuumCostBalance = 0;
  pgstat_report_wait_start(WAIT_EVENT_VACUUM_DELAY);
  pg_usleep(static_cast<long>(1000 * milliseconds));
  pgstat_report_wait_end();
}

// A process that waits for this transaction, as CREATE INDEX CONCURRENTLY on any table does, first
// moves the transaction's VXID lock off the fast path. That clears fpVXIDLock.
bool blocks_another_process() {
  return !MyProc->fpVXIDLock || pg::database_has_waiter() || pg::call([] {
    return LockHasWaitersRelation(held_table, ShareUpdateExclusiveLock) ||
           LockHasWaitersRelation(held_index, ShareUpdateExclusiveLock);
  });
}

void throttle_or_cancel() {
  pause_if_due();
  const Time time = now();
  if (time < next_check) return;
  next_check = time + kCheckInterval;
  // A process that outlived the postmaster would keep a new server from starting.
  if (!PostmasterIsAlive()) proc_exit(1);
  // A training may take hours, in which the owner may change, or a worker slot come free.
  pg::call(pg::let_database_owner_signal);
  launch_trainer_if_wanted();
  if (!blocks_another_process()) return;
  pg::fail(ERRCODE_LOCK_NOT_AVAILABLE,
           format("canceling the training of index \"%s\", since another process waits for it",
                  RelationGetRelationName(held_index)),
           "It will be tried again.");
}

}  // namespace

TrainerThrottle::TrainerThrottle(Relation table, Relation index) {
  held_table = table;
  held_index = index;
  VacuumCostBalance = 0;
  VacuumCostActive = true;
  pg::on_poll = throttle_or_cancel;
}

TrainerThrottle::~TrainerThrottle() {
  pg::on_poll = nullptr;
  VacuumCostActive = false;
}

}  // namespace gpuivfpq
