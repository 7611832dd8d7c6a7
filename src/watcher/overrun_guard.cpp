#include "watcher/overrun_guard.h"

#include <algorithm>
#include <span>

#include "ipc/control.h"
#include "postgres/database.h"
#include "postgres/guard.h"

extern "C" {
#include <storage/pmsignal.h>
#include <storage/proc.h>
#include <utils/timeout.h>
}

namespace gpuivfpq {
namespace {

constexpr std::chrono::milliseconds kCheckInterval(200);
constexpr std::chrono::seconds kLongestOverrun(10);
constexpr int kHangMilliseconds = 5000;

Oid held_table = InvalidOid;
Oid held_index = InvalidOid;
Time next_check;
Time time_limit;

void restart_timeout() {
  pg::call([] { enable_timeout_after(STATEMENT_TIMEOUT, kHangMilliseconds); });
}

// LockHasWaitersRelation() cannot be used on a lock that was taken by the fast path, as a reader's
// usually is. So this reads what pg_locks does.
bool relation_has_waiter() {
  const LockData* all = pg::call(GetLockStatusData);
  const bool waits =
      std::ranges::any_of(std::span(all->locks, all->nelements), [](const LockInstanceData& lock) {
        const LOCKTAG& tag = lock.locktag;
        return lock.waitLockMode == AccessExclusiveLock && tag.locktag_type == LOCKTAG_RELATION &&
               tag.locktag_field1 == MyDatabaseId &&
               (tag.locktag_field2 == held_table || tag.locktag_field2 == held_index);
      });
  pfree(all->locks);
  return waits;
}

// A process that waits for this transaction first moves its VXID lock off the fast path.
bool blocks_another_process() {
  return !MyProc->fpVXIDLock || control().watcher.is_displaced() || pg::database_has_waiter() ||
         relation_has_waiter();
}

void cancel_if_blocking() {
  const Time time = now();
  if (time < next_check) return;
  next_check = time + kCheckInterval;
  restart_timeout();
  // A process that outlived the postmaster would keep a new server from starting.
  if (!PostmasterIsAlive()) proc_exit(1);
  if (time > time_limit)
    pg::fail(ERRCODE_QUERY_CANCELED, "canceling a check of recall, since it takes too long");
  if (!blocks_another_process()) return;
  pg::fail(ERRCODE_LOCK_NOT_AVAILABLE,
           "canceling a check of recall, since another process waits for it");
}

}  // namespace

OverrunGuard::OverrunGuard(Relation table, Relation index, Time deadline) {
  held_table = RelationGetRelid(table);
  held_index = RelationGetRelid(index);
  next_check = deadline + kCheckInterval;
  time_limit = deadline + kLongestOverrun;
  restart_timeout();
  pg::on_poll = cancel_if_blocking;
}

OverrunGuard::~OverrunGuard() {
  pg::on_poll = nullptr;
  disable_timeout(STATEMENT_TIMEOUT, false);
}

}  // namespace gpuivfpq
