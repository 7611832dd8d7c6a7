#include "postgres/database.h"

#include "postgres/guard.h"

extern "C" {
#include <catalog/pg_database.h>
#include <commands/dbcommands.h>
#include <storage/proc.h>
#include <utils/inval.h>
}

namespace gpuivfpq::pg {

// PostgreSQL reads a process's roleId only to check signals to it, and to count a role's
// connections, among which it leaves out background workers.
void let_database_owner_signal() {
  if (!OidIsValid(MyDatabaseId)) return;
  AcceptInvalidationMessages();
  HeapTuple row = SearchSysCache1(DATABASEOID, ObjectIdGetDatum(MyDatabaseId));
  if (row == nullptr) return;
  MyProc->roleId = reinterpret_cast<Form_pg_database>(GETSTRUCT(row))->datdba;
  ReleaseSysCache(row);
}

// Such a command locks the database before it waits, so a conditional lock detects it.
bool database_has_waiter() {
  LOCKTAG tag;
  SET_LOCKTAG_OBJECT(tag, InvalidOid, DatabaseRelationId, MyDatabaseId, 0);
  return call([&] {
    if (LockAcquire(&tag, RowExclusiveLock, true, true) == LOCKACQUIRE_NOT_AVAIL) return true;
    LockRelease(&tag, RowExclusiveLock, true);
    return false;
  });
}

std::string full_name(Relation relation) {
  return call([&] {
    return psprintf("%s.%s.%s", get_database_name(MyDatabaseId),
                    get_namespace_name(RelationGetNamespace(relation)),
                    RelationGetRelationName(relation));
  });
}

}  // namespace gpuivfpq::pg
