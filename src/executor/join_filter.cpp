#include "executor/join_filter.h"

#include <algorithm>

#include "executor/candidate_node.h"
#include "executor/filter_costs.h"
#include "postgres/guard.h"
#include "postgres/row_id.h"
#include "table/row_collector.h"

namespace gpuivfpq {
namespace {

// These are in page reads: a test that probes a B-tree, and a row of the source.
constexpr double kTestCost = 4;
constexpr double kSourceRowCost = 0.15;
// Without the index, a query reads at least this many pages for each key.
constexpr double kKeyPages = 2;
// The source may cost this share of what the rejected rows have cost.
constexpr double kSourceShare = 1.0 / 3;
// The keys may take this much memory, or what a hash table may if that is more.
constexpr size_t kLeastKeyBytes = 1 << 20;

}  // namespace

double source_row_cost(int rows_per_key) {
  return kSourceRowCost + (rows_per_key > 0 ? kKeyCost + kBtreeRowCost * rows_per_key : 0);
}

bool JoinFilter::keeps(TupleTableSlot* output) {
  return pg::call([&] {
    ExecReScan(test_);
    set_candidate(candidate_, output);
    TupleTableSlot* joined = ExecProcNode(test_);
    return !TupIsNull(joined);
  });
}

double JoinFilter::source_pages() const {
  return std::max<double>(run_.pages, about_.scanned_pages);
}

double JoinFilter::source_cost() const {
  return source_pages() + run_.rows * source_row_cost(about_.rows_per_key);
}

// The row is null at the source's end. This raises PostgreSQL errors directly.
void JoinFilter::add_key(TupleTableSlot* row) {
  const Oid type = TupleDescAttr(ExecGetResultType(source_), 0)->atttypid;
  if (run_.keys == nullptr) run_.keys = initArrayResult(type, source_->state->es_query_cxt, true);
  MemoryContext memory = run_.keys->mcontext;
  if (TupIsNull(row)) {
    const int lower_bound = 1;
    run_.array = makeMdArrayResult(run_.keys, run_.keys->nelems > 0 ? 1 : 0, &run_.keys->nelems,
                                   const_cast<int*>(&lower_bound), memory, false);
  } else if (!row->tts_isnull[0]) {
    accumArrayResult(run_.keys, row->tts_values[0], false, type, memory);
    const size_t most =
        std::clamp<size_t>(get_hash_memory_limit(), kLeastKeyBytes, MaxAllocSize / 4);
    if (MemoryContextMemAllocated(memory, false) > most) run_.state = Run::State::kAbandoned;
  }
}

void JoinFilter::step() {
  const int64 before = pg::pages_read();
  TupleTableSlot* row = pg::call([&] {
    TupleTableSlot* next = ExecProcNode(source_);
    if (!TupIsNull(next)) slot_getallattrs(next);
    if (!lists_rows()) add_key(next);
    return next;
  });
  run_.pages += static_cast<double>(pg::pages_read() - before);
  if (TupIsNull(row)) {
    run_.state = Run::State::kEnded;
    return;
  }
  ++run_.rows;
  if (!lists_rows()) return;
  run_.versions[DatumGetObjectId(row->tts_values[1])].add(
      to_row_id(reinterpret_cast<ItemPointer>(DatumGetPointer(row->tts_values[0]))));
}

// If the estimate is wrong, the source stops where the search would have ended.
void JoinFilter::run_if_cheaper_than_search(double search_cost, uint64_t rows_wanted) {
  const double budget =
      search_cost + kTestCost * static_cast<double>(rows_wanted) * about_.candidates_per_row;
  while (is_running() && about_.cost <= budget && source_cost() < budget) step();
}

// A source may do much work for its first row, so it is left alone while the waste is small.
void JoinFilter::run_for_waste(bool toasted) {
  // Without the index, a query would read the source's pages and these for each of its rows.
  const double row_pages = lists_rows() ? (toasted ? kToastedRowCost : 0) : kKeyPages;
  while (
      is_running() && run_.waste > kFreePages &&
      (source_cost() < kSourceShare * run_.waste ||
       run_.waste > kFreePages + allowed_waste(source_pages() + run_.rows * row_pages, toasted))) {
    step();
  }
}

const RowSet* JoinFilter::rows_of(Relation table) {
  if (run_.state != Run::State::kEnded || !lists_rows()) return nullptr;
  const Oid id = RelationGetRelid(table);
  if (!run_.chains.contains(id)) {
    run_.chains[id] = chain_roots(table, run_.versions[id]);
    run_.versions.erase(id);
  }
  return &run_.chains[id];
}

std::optional<Datum> JoinFilter::keys() {
  if (run_.state != Run::State::kEnded || lists_rows()) return std::nullopt;
  return run_.array;
}

// Unless its parameters have changed, the source keeps its rows and its place.
void JoinFilter::restart() {
  if (source_ == nullptr || source_->chgParam == nullptr) return;
  pg::call([&] {
    ExecReScan(source_);
    if (run_.keys != nullptr) MemoryContextDelete(run_.keys->mcontext);
  });
  run_ = {};
  ++restarts_;
}

}  // namespace gpuivfpq
