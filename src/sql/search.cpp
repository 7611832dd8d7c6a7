// gpuivfpq_search: the nearest rows for each of many queries, which go to the GPU in batches.
#include <algorithm>
#include <deque>
#include <utility>
#include <vector>

#include "access/column.h"
#include "access/reranker.h"
#include "postgres/settings.h"
#include "search/ordered_scan.h"
#include "sql/open_index.h"
#include "sql/query_array.h"
#include "sql/result_row.h"

extern "C" {
#include <access/sysattr.h>
#include <storage/predicate.h>
#include <utils/rls.h>
#include <utils/snapmgr.h>
}

namespace gpuivfpq {
namespace {

// Scans that are open at once. Each holds its first candidates, of which there may be thousands.
constexpr int kScansAtOnce = 64;

// The results disclose ctid, the columns that the index is built on, and those of its predicate.
bool may_read(Relation index, Oid table) {
  if (pg_class_aclcheck(table, GetUserId(), ACL_SELECT) == ACLCHECK_OK) return true;
  Bitmapset* columns =
      bms_make_singleton(SelfItemPointerAttributeNumber - FirstLowInvalidHeapAttributeNumber);
  pull_varattnos(reinterpret_cast<Node*>(RelationGetIndexExpressions(index)), 1, &columns);
  pull_varattnos(reinterpret_cast<Node*>(RelationGetIndexPredicate(index)), 1, &columns);
  if (const int key = index->rd_index->indkey.values[0]; key != 0) {
    columns = bms_add_member(columns, key - FirstLowInvalidHeapAttributeNumber);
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

// What the planner and the executor would check before an index scan.
void check_access(Relation index, Relation table) {
  if (!may_read(index, RelationGetRelid(table))) {
    aclcheck_error(ACLCHECK_NO_PRIV, OBJECT_TABLE, RelationGetRelationName(table));
  }
  if (check_enable_rls(RelationGetRelid(table), InvalidOid, true) == RLS_ENABLED) {
    ereport(ERROR, (errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
                    errmsg("gpuivfpq_search cannot apply the row security of table \"%s\"",
                           RelationGetRelationName(table)),
                    errhint("Use a LATERAL join with ORDER BY and LIMIT.")));
  }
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
  PredicateLockRelation(index, GetActiveSnapshot());
}

class BatchSearch {
 public:
  BatchSearch(FunctionCallInfo call, Relation table, Relation index, uint32_t k)
      : call_(call),
        k_(k),
        index_(index),
        column_(index),
        reranker_(table, index, GetActiveSnapshot(), CurrentMemoryContext),
        terms_{[this](RowId id) { return measure(id); },
               static_cast<uint64_t>(settings().max_scan_rows),
               index_.file.meta().shape.refined != 0 && settings().target_recall < 1} {}

  void run(QueryArray& queries) {
    MemoryContext memory = pg::call([] {
      return AllocSetContextCreate(CurrentMemoryContext, "gpuivfpq queries",
                                   ALLOCSET_DEFAULT_SIZES);
    });
    for (int first = 0; first < queries.size(); first += kScansAtOnce) {
      run_some(queries, first, std::min(queries.size(), first + kScansAtOnce), memory);
      pg::call([&] { MemoryContextReset(memory); });
    }
    reranker_.close();
    pg::call([&] { MemoryContextDelete(memory); });
  }

 private:
  struct Asked {
    uint32_t number;
    Datum value;
  };

  void run_some(QueryArray& queries, int first, int end, MemoryContext memory) {
    std::vector<Asked> asked;
    std::deque<OrderedScan> scans;
    for (int number = first; number < end; ++number) {
      const std::optional<Datum> value = pg::call([&] {
        MemoryContext before = MemoryContextSwitchTo(memory);
        const std::optional<Datum> made = queries.at(number);
        MemoryContextSwitchTo(before);
        return made;
      });
      if (!value) continue;
      asked.push_back({static_cast<uint32_t>(number) + 1, *value});
      scans.emplace_back(index_, column_.read_query(*value, index_.file.meta().dimensions), terms_);
    }
    OrderedScan::start_together(index_, scans, k_);
    for (const Asked& query : asked) {
      unset_query_ = query.value;
      return_rows(query.number, scans.front());
      scans.pop_front();
    }
  }

  // With fine codes, most queries never reach the operator.
  std::optional<Distance> measure(RowId id) {
    if (unset_query_) reranker_.set_query(std::exchange(unset_query_, std::nullopt));
    return reranker_.measure(id);
  }

  void return_rows(uint32_t number, OrderedScan& scan) {
    pg::call([&] { pgstat_count_index_scan(index_.file.relation()); });
    for (uint32_t rank = 0; rank < k_;) {
      const std::optional<RankedRow> row = scan.next();
      if (!row || row->distance.is_null()) break;
      if (const std::optional<ItemPointerData> tid = reranker_.locate(row->id)) {
        ResultRow().add(number).add(++rank).add(&*tid).add(row->distance.value()).append_to(call_);
      }
    }
    scan.report();
  }

  FunctionCallInfo call_;
  uint32_t k_;
  OpenIndex index_;
  Column column_;
  Reranker reranker_;
  OrderedScan::Terms terms_;
  std::optional<Datum> unset_query_;
};

}  // namespace
}  // namespace gpuivfpq

GPUIVFPQ_FUNCTION(gpuivfpq_search) {
  using namespace gpuivfpq;
  const int32 k = PG_GETARG_INT32(2);
  if (k < 0) {
    ereport(ERROR, (errcode(ERRCODE_INVALID_PARAMETER_VALUE),
                    errmsg("k must not be negative, and is %d", k)));
  }
  Relation index = open_index(PG_GETARG_OID(0), "Use a LATERAL join with ORDER BY and LIMIT.");
  Relation table = table_open(index->rd_index->indrelid, NoLock);
  check_access(index, table);
  QueryArray queries(PG_GETARG_ARRAYTYPE_P(1), index->rd_opcintype[0]);
  InitMaterializedSRF(fcinfo, 0);
  if (k > 0) pg::guard([&] { BatchSearch(fcinfo, table, index, k).run(queries); });
  table_close(table, NoLock);
  index_close(index, NoLock);
  PG_RETURN_VOID();
}
