#include "access/reranker.h"

#include "postgres/guard.h"
#include "postgres/row_id.h"

namespace gpuivfpq {

Reranker::Reranker(IndexScanDesc scan) : scan_(scan), scan_memory_(CurrentMemoryContext) {}

// The scan learns its table only after ambeginscan.
void Reranker::open() {
  MemoryContext before = MemoryContextSwitchTo(scan_memory_);
  query_memory_ = AllocSetContextCreate(scan_memory_, "gpuivfpq query", ALLOCSET_DEFAULT_SIZES);
  row_memory_ = AllocSetContextCreate(scan_memory_, "gpuivfpq row", ALLOCSET_DEFAULT_SIZES);
  fetch_ = table_index_fetch_begin(scan_->heapRelation);
  slot_ = table_slot_create(scan_->heapRelation, nullptr);
  if (scan_->indexRelation->rd_index->indkey.values[0] == 0) {
    info_ = BuildIndexInfo(scan_->indexRelation);
    executor_ = CreateExecutorState();
    GetPerTupleExprContext(executor_)->ecxt_scantuple = slot_;
  }
  MemoryContextSwitchTo(before);
}

std::optional<Datum> Reranker::restart() {
  query_.reset();
  pg::call([&] {
    if (fetch_ == nullptr) open();
    MemoryContextReset(query_memory_);
    if (scan_->numberOfOrderBys == 0 || (scan_->orderByData->sk_flags & SK_ISNULL) != 0) return;
    MemoryContext before = MemoryContextSwitchTo(query_memory_);
    query_ = PointerGetDatum(PG_DETOAST_DATUM_COPY(scan_->orderByData->sk_argument));
    MemoryContextSwitchTo(before);
  });
  return query_;
}

Datum Reranker::indexed_value(bool& null) {
  if (info_ == nullptr) {
    return slot_getattr(slot_, scan_->indexRelation->rd_index->indkey.values[0], &null);
  }
  Datum value = 0;
  ResetPerTupleExprContext(executor_);
  FormIndexDatum(info_, slot_, executor_, &value, &null);
  return value;
}

std::optional<Distance> Reranker::measure(RowId id) {
  return pg::call([&]() -> std::optional<Distance> {
    // This follows a HOT chain to its visible member.
    ItemPointerData tid = to_tid(id);
    bool again = false;
    if (!table_index_fetch_tuple(fetch_, &tid, scan_->xs_snapshot, slot_, &again, nullptr)) {
      return std::nullopt;
    }
    if (!query_) return Distance::null();

    MemoryContext before = MemoryContextSwitchTo(row_memory_);
    ScanKey key = scan_->orderByData;
    bool null = false;
    const Datum value = indexed_value(null);
    const Distance distance = null ? Distance::null()
                                   : Distance(DatumGetFloat8(FunctionCall2Coll(
                                         &key->sk_func, key->sk_collation, value, *query_)));
    MemoryContextSwitchTo(before);
    MemoryContextReset(row_memory_);
    return distance;
  });
}

void Reranker::close() {
  if (fetch_ == nullptr) return;
  pg::call([&] {
    if (executor_ != nullptr) FreeExecutorState(executor_);
    ExecDropSingleTupleTableSlot(slot_);
    table_index_fetch_end(fetch_);
    MemoryContextDelete(query_memory_);
    MemoryContextDelete(row_memory_);
  });
}

}  // namespace gpuivfpq
