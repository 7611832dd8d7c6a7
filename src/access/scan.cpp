// The scan callbacks. A scan with no ORDER BY is one with a NULL query: it returns every row.
#include <optional>
#include <utility>

#include "access/callbacks.h"
#include "access/column.h"
#include "access/reranker.h"
#include "postgres/row_id.h"
#include "postgres/settings.h"
#include "search/ordered_scan.h"

namespace gpuivfpq {
namespace {

class Scan {
 public:
  explicit Scan(IndexScanDesc scan) : scan_(scan), memory_(CurrentMemoryContext) {}

  std::optional<RankedRow> next() { return (rows_ ? *rows_ : start()).next(); }

  // Before a rescan, and at the end.
  void stop() {
    if (rows_) rows_->report();
    rows_.reset();
  }

  void close() {
    stop();
    if (reranker_) reranker_->close();
  }

 private:
  // By the first fetch the scan knows its table, and holds the snapshot that the cache depends on.
  OrderedScan& start() {
    Relation relation = scan_->indexRelation;
    pg::call([&] { pg::count_search(scan_); });
    Reranker& reranker =
        reranker_ ? *reranker_
                  : reranker_.emplace(scan_->heapRelation, relation, scan_->xs_snapshot, memory_);
    const OpenIndex& index = index_.emplace(relation);
    const bool ordered = scan_->numberOfOrderBys > 0;

    Column column(relation);
    std::span<const float> query;
    std::optional<Datum> value;
    if (ordered && (scan_->orderByData->sk_flags & SK_ISNULL) == 0)
      value = scan_->orderByData->sk_argument;
    if (value = reranker.set_query(value); value)
      query = column.read_query(*value, index.file.meta().dimensions);
    terms_.measure = [&reranker](RowId id) { return reranker.measure(id); };
    terms_.row_limit = ordered ? settings().max_scan_rows : 0;
    return rows_.emplace(index, query, terms_);
  }

  IndexScanDesc scan_;
  MemoryContext memory_;
  std::optional<Reranker> reranker_;
  std::optional<OpenIndex> index_;
  OrderedScan::Terms terms_;
  std::optional<OrderedScan> rows_;
};

// An abort skips amendscan, so the scan's memory context owns the C++ state.
struct Owner {
  MemoryContextCallback callback;
  Scan* scan;

  static void release(void* argument) {
    delete std::exchange(static_cast<Owner*>(argument)->scan, nullptr);
  }
};

Scan& state_of(IndexScanDesc scan) { return *static_cast<Owner*>(scan->opaque)->scan; }

}  // namespace

IndexScanDesc begin_scan(Relation index, int keys, int order_keys) {
  if (keys > 0 || order_keys > 1) elog(ERROR, "a gpuivfpq scan takes one ORDER BY key at most");
  IndexScanDesc scan = RelationGetIndexScan(index, keys, order_keys);
  scan->xs_orderbyvals = static_cast<Datum*>(palloc0(sizeof(Datum)));
  scan->xs_orderbynulls = static_cast<bool*>(palloc0(sizeof(bool)));
  auto* owner = static_cast<Owner*>(palloc0(sizeof(Owner)));
  owner->callback.func = Owner::release;
  owner->callback.arg = owner;
  MemoryContextRegisterResetCallback(CurrentMemoryContext, &owner->callback);
  owner->scan = pg::guard([&] { return new Scan(scan); });
  scan->opaque = owner;
  return scan;
}

void restart_scan(IndexScanDesc scan, ScanKey /*keys*/, int /*key_count*/, ScanKey order_keys,
                  int /*order_key_count*/) {
  pg::guard([&] { state_of(scan).stop(); });
  if (order_keys != nullptr && scan->numberOfOrderBys > 0) *scan->orderByData = *order_keys;
  // count(*) can plan an index-only scan, which needs a tuple but none of its columns.
  if (scan->xs_want_itup && scan->xs_hitup == nullptr) {
    Datum value = 0;
    bool null = true;
    MemoryContext before = MemoryContextSwitchTo(GetMemoryChunkContext(scan));
    scan->xs_hitupdesc = RelationGetDescr(scan->indexRelation);
    scan->xs_hitup = heap_form_tuple(scan->xs_hitupdesc, &value, &null);
    MemoryContextSwitchTo(before);
  }
}

bool next_tuple(IndexScanDesc scan, ScanDirection /*direction*/) {
  const std::optional<RankedRow> row = pg::guard([&] { return state_of(scan).next(); });
  if (!row) return false;
  scan->xs_heaptid = to_tid(row->id);
  scan->xs_recheck = false;
  scan->xs_recheckorderby = false;
  scan->xs_orderbynulls[0] = row->distance.is_null();
  scan->xs_orderbyvals[0] = Float8GetDatum(row->distance.value());
  return true;
}

void end_scan(IndexScanDesc scan) {
  pg::guard([&] { state_of(scan).close(); });
  Owner::release(scan->opaque);
}

}  // namespace gpuivfpq
