// gpuivfpq_train.
#include "model/sizing.h"
#include "postgres/guard.h"
#include "sql/open_index.h"
#include "upkeep/retrain.h"

extern "C" {
#include <commands/tablecmds.h>
#include <tcop/utility.h>
}

GPUIVFPQ_FUNCTION(gpuivfpq_train) {
  using namespace gpuivfpq;
  PreventCommandDuringRecovery("gpuivfpq_train");
  const Oid oid = PG_GETARG_OID(0);
  if (const Oid table = IndexGetRelation(oid, true); OidIsValid(table)) {
    if (!pg::may_maintain(table))
      aclcheck_error(ACLCHECK_NOT_OWNER, OBJECT_INDEX, get_rel_name(oid));
    LockRelationOid(table, ShareUpdateExclusiveLock);
    LockRelationOid(oid, ShareUpdateExclusiveLock);
  }
  Relation index = open_index(oid);
  if (!index->rd_index->indisvalid) {
    ereport(ERROR, (errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
                    errmsg("index \"%s\" is not valid", RelationGetRelationName(index)),
                    errhint("Rebuild it with REINDEX.")));
  }
  Relation table = table_open(index->rd_index->indrelid, NoLock);
  // A statement in progress may have a row in the table that it has yet to add to the index.
  CheckTableNotInUse(table, "gpuivfpq_train");
  // As from one of the index's own expressions.
  if (InSecurityRestrictedOperation()) {
    ereport(ERROR, (errcode(ERRCODE_INSUFFICIENT_PRIVILEGE),
                    errmsg("cannot train an index within a security-restricted operation")));
  }
  const bool trained = pg::guard([&] { return retrain(table, index); });
  if (!trained) {
    ereport(NOTICE, (errmsg("index \"%s\" was not trained, since that takes %zu vectors",
                            RelationGetRelationName(index), kMinTrainingRows)));
  }
  table_close(table, NoLock);
  index_close(index, NoLock);
  PG_RETURN_BOOL(trained);
}
