#include "postgres/database.h"

#include "postgres/guard.h"

extern "C" {
#include <catalog/pg_database.h>
#include <commands/dbcommands.h>
}

namespace gpuivfpq::pg {

Oid database_owner() {
  HeapTuple row = SearchSysCache1(DATABASEOID, ObjectIdGetDatum(MyDatabaseId));
  if (row == nullptr) return InvalidOid;
  const Oid owner = reinterpret_cast<Form_pg_database>(GETSTRUCT(row))->datdba;
  ReleaseSysCache(row);
  return owner;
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
