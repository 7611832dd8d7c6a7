#include "upkeep/background_worker.h"

#include "ipc/control.h"
#include "postgres/database.h"
#include "postgres/guard.h"

namespace gpuivfpq {
namespace {

// The transaction that connects holds a lock on the database until it commits, so DROP DATABASE
// never finds this process without a role. Later commits follow any change of the owner.
void before_commit(XactEvent event, void* /*argument*/) {
  if (event == XACT_EVENT_PRE_COMMIT) pg::let_database_owner_signal();
}

}  // namespace

// Exits with status 0 if this process cannot use the shared memory, as when a backend of another
// build launched it. After an ordinary error the postmaster would restart a trainer every second.
void start_background_worker() {
  pqsignal(SIGTERM, die);
  pqsignal(SIGHUP, SignalHandlerForConfigReload);
  BackgroundWorkerUnblockSignals();
  PG_TRY();
  {
    pg::guard([] { control(); });
  }
  PG_CATCH();
  {
    EmitErrorReport();
    proc_exit(0);
  }
  PG_END_TRY();
}

void override_setting(const char* name, const char* value) {
  pg::call([&] { SetConfigOption(name, value, PGC_SUSET, PGC_S_OVERRIDE); });
}

void connect_to_database(Oid database, uint32 flags) {
  pg::call([&] {
    RegisterXactCallback(before_commit, nullptr);
    BackgroundWorkerInitializeConnectionByOid(database, InvalidOid, flags);
  });
  override_setting("max_parallel_maintenance_workers", "0");
  override_setting("default_transaction_isolation", "read committed");
  override_setting("lock_timeout", "0");
  override_setting("search_path", "");
  override_setting("zero_damaged_pages", "false");
  if (pg::call([] { return GetConfigOption("transaction_timeout", true, false); }) != nullptr)
    override_setting("transaction_timeout", "0");
}

void reload_if_asked() {
  if (ConfigReloadPending == 0) return;
  ConfigReloadPending = 0;
  pg::call([] { ProcessConfigFile(PGC_SIGHUP); });
}

}  // namespace gpuivfpq
