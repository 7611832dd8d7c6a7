#include "executor/node_filter.h"

#include <algorithm>
#include <utility>

#include "executor/filter_costs.h"
#include "executor/subquery_keys.h"
#include "postgres/guard.h"
#include "postgres/row_id.h"
#include "table/btree_rows.h"
#include "table/row_collector.h"

extern "C" {
#include <catalog/pg_am.h>
}

namespace gpuivfpq {
namespace {

// A test of a row whose page is at hand costs this share of a page read.
constexpr double kLeastTestCost = 0.05;
// A search tests candidates until at least this many have passed.
constexpr uint64_t kLeastRowsWanted = 16;
// A set spares the search itself only if it is small enough to rank, so this share of that counts.
constexpr double kSparedShareOfSearch = 0.25;
// Another index is read once rejected rows have cost this share of its estimate, unless the search
// seems nearly done.
constexpr double kWasteBeforeIndex = 0.5;
// A B-tree is given up at this multiple of the cost that justified reading it.
constexpr double kOverrun = 4;

// Returns how many rows a B-tree can give for this cost.
uint64_t rows_within(double budget) {
  return static_cast<uint64_t>(std::min(budget / kBtreeRowCost, 1e18));
}

}  // namespace

void NodeFilter::attach(SearchSpec& spec) {
  if (known_.read_join_keys && known_.join_restarts != parts_.join->restarts()) forget();
  spec.row_filter = this;
  rows_wanted_ = std::max(spec.expected_rows, kLeastRowsWanted);
  max_table_reads_ = spec.max_table_reads;
  toasted_ = spec.toasted;
  given_ = nullptr;
  narrowed_ = known_.rows.has_value();
  given_join_rows_ = false;
  index_pages_ = 0;
  passes_ = 0;
  waste_at_last_pass_ = known_.waste;
}

// Tests.

bool NodeFilter::meets_conditions(TupleTableSlot* row) {
  const auto evaluate = [&] {
    return pg::call([&] { return parts_.conditions.meets_early(row); });
  };
  if (!parts_.conditions.early_is_volatile()) return evaluate();
  const RowId version = to_row_id(&row->tts_tid);
  if (!known_.tested.contains(version)) {
    known_.tested.add(version);
    if (evaluate()) known_.passed.add(version);
  }
  return known_.passed.contains(version);
}

bool NodeFilter::meets_conditions(RowId id) {
  TupleTableSlot* row = parts_.table.fetch(id);
  return row != nullptr && meets_conditions(row);
}

void NodeFilter::add_waste(double pages) {
  known_.waste += pages;
  if (parts_.join != nullptr) parts_.join->add_waste(pages);
}

RowFilter::Verdict NodeFilter::test(RowId id) {
  const int64 before = pg::pages_read();
  TupleTableSlot* row = parts_.table.fetch(id);
  if (row == nullptr) return Verdict::kInvisible;

  const int64 fetched = pg::pages_read();
  bool passes = meets_conditions(row);
  // The first test may also fill a subquery's hash table.
  if (tests_++ > 0) pages_of_conditions_ += static_cast<double>(pg::pages_read() - fetched);
  if (passes && parts_.join != nullptr && !given_join_rows_ && !known_.read_join_keys) {
    passes = parts_.join->keeps(
        pg::call([&] { return parts_.conditions.project(row, Distance::null()); }));
  }
  if (passes) {
    ++passes_;
    waste_at_last_pass_ = known_.waste;
    return Verdict::kPassed;
  }
  add_waste(std::max(kLeastTestCost, static_cast<double>(pg::pages_read() - before)));
  return Verdict::kRejected;
}

// Steps that narrow the set.

void NodeFilter::narrow(RowSet rows, const char* source) {
  if (known_.rows) rows.intersect(*known_.rows);
  known_.rows = std::move(rows);
  known_.source = source;
  known_.bloom.reset();
  known_.blocks.reset();
  known_.waste = waste_at_last_pass_ = 0;
  narrowed_ = true;
}

bool NodeFilter::may_read_bitmap() const {
  return parts_.bitmap != nullptr && !known_.read_bitmap && !known_.scanned &&
         pg::is_heap(parts_.table.table());
}

double NodeFilter::bitmap_cost() const {
  return std::max<double>(parts_.plan.bitmap_cost, known_.least_bitmap_cost);
}

// Only the scan of a single B-tree can be given up.
std::optional<RowSet> NodeFilter::read_bitmap(double budget) {
  PlanState* plan = parts_.bitmap;
  Relation table = parts_.table.table();
  pg::call([&] { ExecReScan(plan); });  // which evaluates the scan keys
  auto* scan = reinterpret_cast<BitmapIndexScanState*>(plan);
  if (IsA(plan, BitmapIndexScanState) && scan->biss_RelationDesc->rd_rel->relam == BTREE_AM_OID) {
    const auto most = rows_within(budget);
    if (plan->instrument != nullptr) pg::call([&] { InstrStartNode(plan->instrument); });
    std::optional<RowSet> rows =
        read_btree(table, scan->biss_RelationDesc, parts_.table.snapshot(),
                   {scan->biss_ScanKeys, static_cast<size_t>(scan->biss_NumScanKeys)}, most);
    const auto count = static_cast<double>(rows ? rows->size() : most);
    if (plan->instrument != nullptr) pg::call([&] { InstrStopNode(plan->instrument, count); });
    return rows;
  }
  auto* bitmap = pg::call([&] { return reinterpret_cast<TIDBitmap*>(MultiExecProcNode(plan)); });
  RowSet rows = rows_in_bitmap(table, bitmap, [this](RowId id) { return meets_conditions(id); });
  pg::call([&] { tbm_free(bitmap); });
  return rows;
}

void NodeFilter::try_bitmap(double justified_cost) {
  const double budget = kOverrun * justified_cost;
  if (std::optional<RowSet> rows = read_bitmap(budget)) {
    known_.read_bitmap = true;
    narrow(std::move(*rows), "bitmap");
  } else {
    known_.least_bitmap_cost = 2 * budget;
  }
}

std::optional<RowSet> NodeFilter::look_up(const KeyLookup& lookup, Datum keys, double budget) {
  return look_up_keys(parts_.table.table(), lookup.index, parts_.table.snapshot(), lookup.equality,
                      keys, rows_within(budget));
}

// A descent for each key may read more pages than a hash join would.
bool NodeFilter::can_afford_keys(double keys) {
  const double excess = descent_pages(keys) - kFreePages / parts_.scans - known_.waste;
  return excess <= 0 || excess <= scan_pages();
}

void NodeFilter::try_join_keys() {
  const std::optional<Datum> keys = parts_.join != nullptr ? parts_.join->keys() : std::nullopt;
  if (!keys || !parts_.plan.join_keys.exists() || known_.read_join_keys ||
      !can_afford_keys(parts_.join->source_rows()))
    return;
  if (std::optional<RowSet> rows = look_up(parts_.plan.join_keys, *keys, INFINITY)) {
    known_.read_join_keys = true;
    known_.join_restarts = parts_.join->restarts();
    narrow(std::move(*rows), "join");
  }
}

TupleHashTable NodeFilter::unread_subquery() const {
  if (!parts_.plan.subquery_keys.exists() || known_.read_subquery || known_.scanned) return nullptr;
  return find_hashed_subquery(parts_.conditions.node(), parts_.plan.subquery_id);
}

void NodeFilter::try_subquery_keys(TupleHashTable keys, double justified_cost) {
  const double budget = kOverrun * justified_cost;
  const Datum array = pg::call([&] { return keys_of(keys); });
  std::optional<RowSet> rows = look_up(parts_.plan.subquery_keys, array, budget);
  pfree(DatumGetPointer(array));
  known_.read_subquery = rows.has_value();
  known_.least_subquery_cost = 2 * budget;
  if (rows) narrow(std::move(*rows), "subquery");
}

// A range search already reads the table in its order.
bool NodeFilter::may_scan() const {
  const double rows = known_.rows ? static_cast<double>(known_.rows->size())
                                  : parts_.table.table()->rd_rel->reltuples;
  return !known_.scanned && parts_.conditions.has_early() && parts_.plan.mode != NodeMode::kRange &&
         (parts_.join == nullptr || !parts_.join->lists_rows()) &&
         (max_table_reads_ == 0 || (rows >= 0 && rows <= static_cast<double>(max_table_reads_)));
}

// Returns the pages that scan() would read.
double NodeFilter::scan_pages() {
  Relation table = parts_.table.table();
  if (!known_.blocks) known_.blocks = known_.rows ? known_.rows->blocks() : pg::block_count(table);
  const double rows =
      known_.rows ? static_cast<double>(known_.rows->size()) : table->rd_rel->reltuples;
  return *known_.blocks +
         std::max(rows, *known_.blocks) * pages_of_conditions_ / static_cast<double>(tests_ + 1);
}

// Tests the rows of the set, or else those of the whole table, in the table's order.
void NodeFilter::scan() {
  known_.scanned = true;
  if (!known_.rows) {
    return narrow(passing_rows(parts_.table.table(), parts_.table.snapshot(),
                               [this](TupleTableSlot* row) { return meets_conditions(row); }),
                  "table scan");
  }
  RowSet passing;
  for (RowSet::Cursor cursor(*known_.rows); !cursor.done();) {
    pg::poll();
    const RowId id = cursor.next();
    if (meets_conditions(id)) passing.add(id);
  }
  narrow(std::move(passing), "bitmap heap scan");
}

std::optional<PassingRows> NodeFilter::joined_rows() {
  JoinFilter* join = parts_.join;
  const RowSet* rows = join != nullptr ? join->rows_of(parts_.table.table()) : nullptr;
  if (rows == nullptr) return std::nullopt;
  if (std::exchange(join_bloom_restarts_, join->restarts()) != join->restarts())
    join_bloom_.reset();
  return PassingRows{rows, "join", &join_bloom_};
}

std::optional<PassingRows> NodeFilter::known_rows() {
  if (!known_.rows) return std::nullopt;
  return PassingRows{&*known_.rows, known_.source, &known_.bloom};
}

// Returns the smallest set that is known, unless the search already has it.
std::optional<PassingRows> NodeFilter::new_rows() {
  try_join_keys();
  std::optional<PassingRows> found = joined_rows();
  given_join_rows_ = found.has_value();
  if (!found && std::exchange(narrowed_, false)) found = known_rows();
  if (found) {
    given_ = found->rows;
    given_blocks_ = static_cast<double>(given_->blocks());
  }
  return found;
}

RowFilter* NodeFilter::preview() {
  preview_.rows = joined_rows();
  if (!preview_.rows) preview_.rows = known_rows();
  return parts_.plan.covers_early_quals ? &preview_ : nullptr;
}

// Choices.

const RowSet* NodeFilter::find_rows() {
  if (parts_.join != nullptr) parts_.join->run_to_end();
  if (may_read_bitmap()) try_bitmap(INFINITY);
  new_rows();
  return given_;
}

std::optional<PassingRows> NodeFilter::find_before_search(double search_cost) {
  if (!parts_.plan.covers_early_quals) return std::nullopt;
  if (const auto known = new_rows()) return known;
  const double spared = kSparedShareOfSearch * search_cost;
  const double tests = static_cast<double>(rows_wanted_) * parts_.plan.candidates_per_row;
  if (may_read_bitmap() && bitmap_cost() <= spared + tests)
    try_bitmap(std::min(spared + tests, bitmap_cost() + spared));
  if (parts_.join != nullptr && !known_.rows)
    parts_.join->run_if_cheaper_than_search(spared, rows_wanted_);
  return new_rows();
}

// The search is taken to need half as many rows again, if it has had those that it wanted.
bool NodeFilter::is_due(double cost) const {
  const auto passes = static_cast<double>(passes_);
  const double needed = std::max(static_cast<double>(rows_wanted_) - passes, passes / 2);
  return known_.waste > kWasteBeforeIndex * cost && known_.waste * needed / (passes + 1) > cost;
}

std::optional<PassingRows> NodeFilter::find_after_rejections(double index_pages) {
  if (!parts_.plan.covers_early_quals || given_join_rows_) return std::nullopt;
  add_waste(index_pages - std::exchange(index_pages_, index_pages));
  const double waste = known_.waste;
  const double free_pages = kFreePages / parts_.scans;
  // The estimate may be far too high, so a long run of rejections also leads to one attempt.
  const bool stuck = waste > waste_at_last_pass_ + free_pages && known_.least_bitmap_cost == 0;
  const bool scan_is_due = waste > free_pages && may_scan() &&
                           waste > free_pages + allowed_waste(scan_pages(), toasted_);
  if (may_read_bitmap() && (stuck || scan_is_due || is_due(bitmap_cost()))) {
    try_bitmap(scan_is_due ? INFINITY : waste);
  } else if (TupleHashTable keys = unread_subquery();
             keys != nullptr && can_afford_keys(key_count(keys)) &&
             is_due(std::max(kKeyCost * key_count(keys), known_.least_subquery_cost))) {
    try_subquery_keys(keys, waste);
  } else if (scan_is_due) {
    scan();
  } else if (parts_.join != nullptr) {
    parts_.join->run_for_waste(toasted_);
  }
  return new_rows();
}

}  // namespace gpuivfpq
