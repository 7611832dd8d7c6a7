// The scan callbacks. These scans are exact, whatever gpuivfpq.target_recall says, because they
// cannot know whether the query will stop early. Only the planner node searches approximately.
#include <algorithm>
#include <array>
#include <optional>
#include <utility>

#include "access/callbacks.h"
#include "executor/scan_opaque.h"
#include "keys/scan_keys.h"
#include "postgres/context_owned.h"
#include "postgres/row_id.h"
#include "search/search.h"

namespace gpuivfpq {
namespace {

void start_search(IndexScanDesc scan) {
  ScanOpaque& state = opaque_of(scan);
  if (state.search == nullptr) {
    state.search = pg::make_owned<Search>(state.memory, scan->heapRelation, scan->indexRelation,
                                          scan->xs_snapshot, state.memory);
  }
  pg::count_search(scan);
  MemoryContext before = MemoryContextSwitchTo(state.key_memory);
  SearchSpec spec =
      read_keys(state.search->file(), {scan->keyData, static_cast<size_t>(scan->numberOfKeys)},
                scan->numberOfOrderBys > 0 ? scan->orderByData : nullptr);
  MemoryContextSwitchTo(before);
  // The search applies its radius exactly. The executor must test any other key again.
  scan->xs_recheck = scan->numberOfKeys > (spec.radius ? 1 : 0);
  if (state.expected != nullptr) spec.batched_round = state.expected->round;
  state.search->start(std::move(spec));
  pg::call([&] { MemoryContextReset(state.key_memory); });
}

}  // namespace

IndexScanDesc begin_scan(Relation index, int keys, int order_keys) {
  if (order_keys > 1) elog(ERROR, "a gpuivfpq scan takes one ORDER BY key at most");
  IndexScanDesc scan = RelationGetIndexScan(index, keys, order_keys);
  scan->xs_orderbyvals = static_cast<Datum*>(palloc0(sizeof(Datum)));
  scan->xs_orderbynulls = static_cast<bool*>(palloc0(sizeof(bool)));
  auto* state = static_cast<ScanOpaque*>(palloc0(sizeof(ScanOpaque)));
  state->memory =
      AllocSetContextCreate(CurrentMemoryContext, "gpuivfpq scan", ALLOCSET_SMALL_SIZES);
  state->key_memory = AllocSetContextCreate(state->memory, "gpuivfpq keys", ALLOCSET_SMALL_SIZES);
  scan->opaque = state;
  return scan;
}

void restart_scan(IndexScanDesc scan, ScanKey keys, int /*key_count*/, ScanKey order_keys,
                  int /*order_key_count*/) {
  ScanOpaque& state = opaque_of(scan);
  if (std::exchange(state.started, false)) pg::guard([&] { state.search->stop(); });
  if (keys != nullptr) std::copy_n(keys, scan->numberOfKeys, scan->keyData);
  if (order_keys != nullptr && scan->numberOfOrderBys > 0) *scan->orderByData = *order_keys;
  // count(*) can plan an index-only scan, which needs a tuple but none of its columns.
  if (scan->xs_want_itup && scan->xs_hitup == nullptr) {
    std::array<Datum, INDEX_MAX_KEYS> values{};
    std::array<bool, INDEX_MAX_KEYS> nulls{};
    nulls.fill(true);
    MemoryContext before = MemoryContextSwitchTo(state.memory);
    scan->xs_hitupdesc = RelationGetDescr(scan->indexRelation);
    scan->xs_hitup = heap_form_tuple(scan->xs_hitupdesc, values.data(), nulls.data());
    MemoryContextSwitchTo(before);
  }
}

bool next_tuple(IndexScanDesc scan, ScanDirection /*direction*/) {
  ScanOpaque& state = opaque_of(scan);
  const std::optional<Search::Row> row = pg::guard([&] {
    if (!std::exchange(state.started, true)) start_search(scan);
    return state.search->next();
  });
  if (!row) return false;
  scan->xs_heaptid = to_tid(row->id);
  scan->xs_recheckorderby = false;
  scan->xs_orderbynulls[0] = row->distance.is_null();
  scan->xs_orderbyvals[0] = Float8GetDatum(row->distance.value());
  return true;
}

void end_scan(IndexScanDesc scan) {
  ScanOpaque& state = opaque_of(scan);
  if (state.search != nullptr) pg::guard([&] { state.search->close(); });
  MemoryContextDelete(state.memory);
}

}  // namespace gpuivfpq
