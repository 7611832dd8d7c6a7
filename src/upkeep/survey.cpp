#include "upkeep/survey.h"

#include <algorithm>

#include "postgres/guard.h"

extern "C" {
#include <catalog/pg_database.h>
#include <commands/defrem.h>
#include <utils/fmgroids.h>
}

namespace gpuivfpq {
namespace {

// Upper bound on the indexes of one step.
constexpr size_t kStepIndexes = 256;
constexpr std::chrono::seconds kPauseWhileFull(1);
// The datconnlimit of a database whose DROP was cut short. Early minor releases have no name for
// it.
constexpr int kInvalidDatabase = -2;

// Raises PostgreSQL errors directly. It uses no index, since this process may have no database.
Oid database_after(Oid previous) {
  Oid next = InvalidOid;
  Relation catalog = table_open(DatabaseRelationId, AccessShareLock);
  SysScanDesc scan = systable_beginscan(catalog, InvalidOid, false, nullptr, 0, nullptr);
  while (HeapTuple tuple = systable_getnext(scan)) {
    const auto* row = reinterpret_cast<Form_pg_database>(GETSTRUCT(tuple));
    if (row->datallowconn && row->datconnlimit != kInvalidDatabase && row->oid > previous &&
        (!OidIsValid(next) || row->oid < next))
      next = row->oid;
  }
  systable_endscan(scan);
  table_close(catalog, AccessShareLock);
  return next;
}

// Raises PostgreSQL errors directly. Returns the OIDs in ascending order.
List* indexes_after(Oid previous, size_t most) {
  const Oid method = get_am_oid("gpuivfpq", true);
  if (!OidIsValid(method)) return NIL;
  ScanKeyData key;
  ScanKeyInit(&key, Anum_pg_class_oid, BTGreaterStrategyNumber, F_OIDGT,
              ObjectIdGetDatum(previous));
  Relation catalog = table_open(RelationRelationId, AccessShareLock);
  Relation by_oid = index_open(ClassOidIndexId, AccessShareLock);
  SysScanDesc scan = systable_beginscan_ordered(catalog, by_oid, nullptr, 1, &key);
  List* indexes = NIL;
  while (static_cast<size_t>(list_length(indexes)) < most) {
    HeapTuple tuple = systable_getnext_ordered(scan, ForwardScanDirection);
    if (tuple == nullptr) break;
    const auto* row = reinterpret_cast<Form_pg_class>(GETSTRUCT(tuple));
    if (row->relam == method && row->relkind == RELKIND_INDEX &&
        row->relpersistence != RELPERSISTENCE_TEMP)
      indexes = lappend_oid(indexes, row->oid);
  }
  systable_endscan_ordered(scan);
  index_close(by_oid, AccessShareLock);
  table_close(catalog, AccessShareLock);
  return indexes;
}

void schedule(const Job& step) {
  change_job(step, [&](Job& queued) { queued = step; });
}

void find_database(const Job& survey) {
  const Oid next = pg::call([&] { return database_after(survey.database); });
  if (!OidIsValid(next)) return remove_job(survey);
  schedule({.kind = Job::Kind::kListIndexes, .database = next, .due = now()});
}

// The next step is due after the assessments, so that this process makes those before it leaves the
// database.
void list_indexes(const Job& survey) {
  const size_t most = std::min(kStepIndexes, room_for_survey());
  Job next{.kind = Job::Kind::kListIndexes, .database = survey.database, .index = survey.index};
  const List* indexes = pg::call([&] { return indexes_after(survey.index, most); });
  for (int i = 0; i < list_length(indexes); ++i) {
    next.index = list_nth_oid(indexes, i);
    const Oid table = pg::call([&] { return IndexGetRelation(next.index, true); });
    if (OidIsValid(table)) add_job({Job::Kind::kAssess, survey.database, table, next.index});
  }
  if (static_cast<size_t>(list_length(indexes)) < most) next.kind = Job::Kind::kFindDatabase;
  next.due = most == 0 ? now() + kPauseWhileFull : now();
  schedule(next);
}

}  // namespace

void continue_survey(const Job& survey) {
  survey.kind == Job::Kind::kFindDatabase ? find_database(survey) : list_indexes(survey);
}

}  // namespace gpuivfpq
