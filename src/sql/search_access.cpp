#include "sql/search_access.h"

extern "C" {
#include <access/sysattr.h>
#include <storage/predicate.h>
#include <utils/rls.h>
#include <utils/snapmgr.h>
}

namespace gpuivfpq {
namespace {

// The results disclose ctid, the columns that the vector is made of, and those of the predicate.
bool may_read(Relation index, Oid table) {
  if (pg_class_aclcheck(table, GetUserId(), ACL_SELECT) == ACLCHECK_OK) return true;
  Bitmapset* columns =
      bms_make_singleton(SelfItemPointerAttributeNumber - FirstLowInvalidHeapAttributeNumber);
  pull_varattnos(reinterpret_cast<Node*>(RelationGetIndexPredicate(index)), 1, &columns);
  if (const int key = index->rd_index->indkey.values[0]; key != 0) {
    columns = bms_add_member(columns, key - FirstLowInvalidHeapAttributeNumber);
  } else {
    pull_varattnos(static_cast<Node*>(linitial(RelationGetIndexExpressions(index))), 1, &columns);
  }
  for (int member = -1; (member = bms_next_member(columns, member)) >= 0;) {
    const auto column = static_cast<AttrNumber>(member + FirstLowInvalidHeapAttributeNumber);
    const AclResult result =
        column == 0 ? pg_attribute_aclcheck_all(table, GetUserId(), ACL_SELECT, ACLMASK_ALL)
                    : pg_attribute_aclcheck(table, column, GetUserId(), ACL_SELECT);
    if (result != ACLCHECK_OK) return false;
  }
  return true;
}

}  // namespace

void check_search_access(Relation index, Relation table, const char* function,
                         const char* row_security_hint) {
  if (!may_read(index, RelationGetRelid(table))) {
    aclcheck_error(ACLCHECK_NO_PRIV, OBJECT_TABLE, RelationGetRelationName(table));
  }
  if (check_enable_rls(RelationGetRelid(table), InvalidOid, true) == RLS_ENABLED) {
    ereport(ERROR, (errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
                    errmsg("%s cannot apply the row security of table \"%s\"", function,
                           RelationGetRelationName(table)),
                    errhint("%s", row_security_hint)));
  }
  require_scannable(index, table);
  PredicateLockRelation(index, GetActiveSnapshot());
}

void require_scannable(Relation index, Relation table) {
  if (!RelationIsScannable(table)) {
    ereport(ERROR, (errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
                    errmsg("materialized view \"%s\" has not been populated",
                           RelationGetRelationName(table)),
                    errhint("Run REFRESH MATERIALIZED VIEW first.")));
  }
  const bool too_new =
      index->rd_index->indcheckxmin &&
      !TransactionIdPrecedes(HeapTupleHeaderGetXmin(index->rd_indextuple->t_data), TransactionXmin);
  if (!index->rd_index->indisvalid || too_new) {
    ereport(ERROR,
            (errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
             errmsg("index \"%s\" %s", RelationGetRelationName(index),
                    too_new ? "is too new for this transaction's snapshot" : "is not valid")));
  }
}

}  // namespace gpuivfpq
