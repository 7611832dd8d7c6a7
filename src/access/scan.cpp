// The scan callbacks.
#include <algorithm>
#include <array>
#include <optional>
#include <utility>

#include "access/callbacks.h"
#include "access/column.h"
#include "access/filter_keys.h"
#include "access/reranker.h"
#include "postgres/row_id.h"
#include "postgres/settings.h"
#include "search/ordered_scan.h"
#include "search/range_scan.h"

namespace gpuivfpq {
namespace {

struct Ball {
  Datum center;
  Radius radius;
};

// Nothing if no row can lie in it.
std::optional<Ball> read_ball(const ScanKeyData& key) {
  return pg::call([&]() -> std::optional<Ball> {
    if ((key.sk_flags & SK_ISNULL) != 0) return std::nullopt;
    HeapTupleHeader ball = DatumGetHeapTupleHeader(key.sk_argument);
    std::array<bool, 3> nulls{};
    const Datum center = GetAttributeByNum(ball, 1, &nulls[0]);
    const Datum radius = GetAttributeByNum(ball, 2, &nulls[1]);
    const Datum with_nan = GetAttributeByNum(ball, 3, &nulls[2]);
    if (nulls[0] || nulls[1]) return std::nullopt;
    return Ball{center, {Distance(DatumGetFloat8(radius)), !nulls[2] && DatumGetBool(with_nan)}};
  });
}

class Scan {
 public:
  explicit Scan(IndexScanDesc scan)
      : scan_(scan), memory_(CurrentMemoryContext), key_memory_(pg::call([] {
          return AllocSetContextCreate(CurrentMemoryContext, "gpuivfpq keys", ALLOCSET_SMALL_SIZES);
        })) {}

  std::optional<RankedRow> next() {
    if (!std::exchange(started_, true)) start();
    if (ordered_) return ordered_->next();
    const std::optional<RowId> id = range_ ? range_->next() : std::nullopt;
    return id ? std::optional(RankedRow{Distance::null(), *id, false}) : std::nullopt;
  }

  // Before a rescan, and at the end.
  void stop() {
    if (ordered_) ordered_->report();
    if (range_) range_->report();
    ordered_.reset();
    range_.reset();
    started_ = false;
  }

  void close() {
    stop();
    if (reranker_) reranker_->close();
    pg::call([&] { MemoryContextDelete(key_memory_); });
  }

 private:
  // By the first fetch the scan knows its table, and holds the snapshot that the cache depends on.
  void start() {
    Relation relation = scan_->indexRelation;
    pg::call([&] { pg::count_search(scan_); });
    Reranker& reranker =
        reranker_ ? *reranker_
                  : reranker_.emplace(scan_->heapRelation, relation, scan_->xs_snapshot, memory_);
    const OpenIndex& index = index_.emplace(relation);
    terms_ = {[&reranker](RowId id) { return reranker.measure(id); },
              static_cast<uint64_t>(settings().max_scan_rows)};

    MemoryContext before = MemoryContextSwitchTo(key_memory_);
    const std::optional<std::vector<float>> query = read_keys(index.file, reranker);
    MemoryContextSwitchTo(before);
    pg::call([&] { MemoryContextReset(key_memory_); });
    if (!query) return;
    if (scan_->numberOfOrderBys > 0) {
      ordered_.emplace(index, *query, terms_);
    } else {
      range_.emplace(index, *query, terms_.scope, terms_.measure);
    }
  }

  // Sets the scope, and returns the query, which is empty for NULL; or nothing if no row can match.
  // The scan itself enforces one ball around its query. The executor tests all other keys again.
  std::optional<std::vector<float>> read_keys(const IndexFile& file, Reranker& reranker) {
    const std::span<const ScanKeyData> keys(scan_->keyData, scan_->numberOfKeys);
    const auto ball_key = std::ranges::find_if(keys, [](const ScanKeyData& key) {
      return key.sk_attno == 1 && key.sk_strategy == kBallStrategy &&
             (key.sk_flags & SK_SEARCHARRAY) == 0;
    });
    const std::optional<Ball> ball = ball_key != keys.end() ? read_ball(*ball_key) : std::nullopt;
    std::optional<std::vector<Interval>> intervals = filter_for(file, keys);
    if (!intervals || (ball_key != keys.end() && !ball)) return std::nullopt;
    intervals_ = std::move(*intervals);
    terms_.scope.filter = {intervals_.data(), static_cast<uint32_t>(intervals_.size())};

    std::optional<Datum> value;
    if (scan_->numberOfOrderBys == 0) {
      if (ball) value = ball->center;
    } else if ((scan_->orderByData->sk_flags & SK_ISNULL) == 0) {
      value = scan_->orderByData->sk_argument;
    }
    Column column(file.relation());
    std::vector<float> query;
    if (value = reranker.set_query(value); value) {
      const auto components = column.read_query(*value, file.meta().dimensions);
      query.assign(components.begin(), components.end());
    }
    if (ball && std::ranges::equal(column.read(ball->center), query))
      terms_.scope.radius = ball->radius;
    scan_->xs_recheck = keys.size() > (terms_.scope.radius ? 1U : 0U);
    return query;
  }

  IndexScanDesc scan_;
  MemoryContext memory_;
  MemoryContext key_memory_;
  std::optional<Reranker> reranker_;
  std::optional<OpenIndex> index_;
  bool started_ = false;
  std::vector<Interval> intervals_;
  OrderedScan::Terms terms_;
  std::optional<OrderedScan> ordered_;
  std::optional<RangeScan> range_;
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
  if (order_keys > 1) elog(ERROR, "a gpuivfpq scan takes one ORDER BY key at most");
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

void restart_scan(IndexScanDesc scan, ScanKey keys, int /*key_count*/, ScanKey order_keys,
                  int /*order_key_count*/) {
  pg::guard([&] { state_of(scan).stop(); });
  if (keys != nullptr) std::copy_n(keys, scan->numberOfKeys, scan->keyData);
  if (order_keys != nullptr && scan->numberOfOrderBys > 0) *scan->orderByData = *order_keys;
  // count(*) can plan an index-only scan, which needs a tuple but none of its columns.
  if (scan->xs_want_itup && scan->xs_hitup == nullptr) {
    std::array<Datum, INDEX_MAX_KEYS> values{};
    std::array<bool, INDEX_MAX_KEYS> nulls{};
    nulls.fill(true);
    MemoryContext before = MemoryContextSwitchTo(GetMemoryChunkContext(scan));
    scan->xs_hitupdesc = RelationGetDescr(scan->indexRelation);
    scan->xs_hitup = heap_form_tuple(scan->xs_hitupdesc, values.data(), nulls.data());
    MemoryContextSwitchTo(before);
  }
}

bool next_tuple(IndexScanDesc scan, ScanDirection /*direction*/) {
  const std::optional<RankedRow> row = pg::guard([&] { return state_of(scan).next(); });
  if (!row) return false;
  scan->xs_heaptid = to_tid(row->id);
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
