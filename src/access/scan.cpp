// The scan callbacks. A scan with no ORDER BY is one with a NULL query: it returns every row.
#include <optional>
#include <utility>

#include "access/callbacks.h"
#include "access/column.h"
#include "access/reranker.h"
#include "postgres/row_id.h"
#include "postgres/settings.h"
#include "search/ordered_scan.h"
#include "worker/statistics.h"

namespace gpuivfpq {
namespace {

class Scan {
 public:
  explicit Scan(IndexScanDesc scan) : scan_(scan), reranker_(scan) {}

  std::optional<RankedRow> next() {
    if (!rows_) start();
    return rows_->next();
  }

  // Before a rescan, and at the end.
  void stop() {
    if (!rows_) return;
    const Effort effort = rows_->effort();
    const uint64_t reranked = rows_->rows_reranked();
    rows_.reset();
    const bool gpu = effort.gpu_rounds > 0;
    const bool cpu = effort.cpu_rounds > 0 || !gpu;
    add_counts(RelationGetRelid(scan_->indexRelation), {gpu, cpu, reranked, effort.fallback});
    if (!message_level_is_interesting(DEBUG1)) return;
    pg::report(DEBUG1, format("gpuivfpq scan of \"%s\": engine %s, rounds %u, probes %u, rows "
                              "reranked %llu",
                              RelationGetRelationName(scan_->indexRelation),
                              gpu && cpu ? "gpu and cpu" : (gpu ? "gpu" : "cpu"),
                              effort.gpu_rounds + effort.cpu_rounds, effort.probes,
                              static_cast<unsigned long long>(reranked)));
  }

  void close() {
    stop();
    reranker_.close();
  }

 private:
  // By the first fetch the scan holds its snapshot, which the cache protocol depends on.
  void start() {
    Relation index = scan_->indexRelation;
    pg::call([&] { pg::count_search(scan_); });
    IndexFile file(index);
    Column column(index);
    std::span<const float> query;
    if (const std::optional<Datum> value = reranker_.restart()) query = column.read(*value);
    if (!query.empty() && file.meta().dimensions != 0) {
      column.require_dimensions(query, file.meta().dimensions);
    }
    rows_.emplace(
        std::move(file), query, [this](RowId id) { return reranker_.measure(id); },
        scan_->numberOfOrderBys > 0 ? settings().max_scan_rows : 0);
  }

  IndexScanDesc scan_;
  Reranker reranker_;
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
