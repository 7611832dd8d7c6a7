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
// The source may cost this share of what the rejected rows have cost.
constexpr double kSourceShare = 1.0 / 3;

}  // namespace

bool JoinFilter::keeps(TupleTableSlot* output) {
  return pg::call([&] {
    ExecReScan(test_);
    set_candidate(candidate_, output);
    TupleTableSlot* joined = ExecProcNode(test_);
    return !TupIsNull(joined);
  });
}

double JoinFilter::source_cost() const {
  return std::max<double>(source_pages_, estimates_.source_table_pages) +
         source_rows_ * kSourceRowCost;
}

void JoinFilter::step() {
  const int64 before = pg::pages_read();
  TupleTableSlot* row = pg::call([&] {
    TupleTableSlot* next = ExecProcNode(source_);
    if (!TupIsNull(next)) slot_getallattrs(next);
    return next;
  });
  source_pages_ += static_cast<double>(pg::pages_read() - before);
  ended_ = TupIsNull(row);
  if (ended_) return;
  ++source_rows_;
  versions_[DatumGetObjectId(row->tts_values[1])].add(
      to_row_id(reinterpret_cast<ItemPointer>(DatumGetPointer(row->tts_values[0]))));
}

// If the estimate is wrong, the source stops where the search would have ended.
void JoinFilter::run_if_cheaper_than_search(double search_cost, uint64_t rows_wanted) {
  const double budget =
      search_cost + kTestCost * static_cast<double>(rows_wanted) * estimates_.candidates_per_row;
  if (source_ == nullptr || estimates_.source_cost > budget) return;
  while (!ended_ && source_cost() < budget) step();
}

// Without the index, a query would have read what the source has, and the vectors of its rows.
void JoinFilter::run_for_waste(bool toasted) {
  const auto is_due = [&] {
    const double pages = std::max<double>(source_pages_, estimates_.source_table_pages) +
                         (toasted ? source_rows_ * kToastedRowCost : 0);
    return source_cost() < kSourceShare * waste_ ||
           waste_ > kFreePages + allowed_waste(pages, toasted);
  };
  while (source_ != nullptr && !ended_ && is_due()) step();
}

const RowSet* JoinFilter::rows_of(Relation table) {
  if (!ended_) return nullptr;
  const Oid id = RelationGetRelid(table);
  if (!rows_.contains(id)) {
    rows_[id] = chain_roots(table, versions_[id]);
    versions_.erase(id);
  }
  return &rows_[id];
}

// Unless its parameters have changed, the source keeps its rows and its place.
void JoinFilter::restart() {
  if (source_ == nullptr || source_->chgParam == nullptr) return;
  pg::call([&] { ExecReScan(source_); });
  *this = {test_, candidate_, source_, estimates_};
}

}  // namespace gpuivfpq
