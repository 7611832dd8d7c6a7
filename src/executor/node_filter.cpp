#include "executor/node_filter.h"

#include <algorithm>
#include <array>
#include <utility>

#include "executor/filter_costs.h"
#include "postgres/guard.h"
#include "postgres/row_id.h"
#include "table/row_collector.h"

namespace gpuivfpq {
namespace {

// A test of a row whose page is at hand costs this share of a page read.
constexpr double kLeastTestCost = 0.05;
// A search tests candidates until at least this many have passed.
constexpr uint64_t kLeastRowsWanted = 16;
// A set spares the search itself only if it is small enough to rank, so this share of that counts.
constexpr double kSparedShareOfSearch = 0.25;
// A bitmap is read once rejected rows have cost this share of its estimate.
constexpr double kWasteBeforeBitmap = 0.5;

constexpr std::array kSourceNames = {"", "bitmap", "bitmap heap scan", "table scan", "join"};

}  // namespace

void NodeFilter::attach(SearchSpec& spec) {
  spec.row_filter = this;
  rows_wanted_ = std::max(spec.expected_rows, kLeastRowsWanted);
  max_table_reads_ = spec.max_table_reads;
  toasted_ = spec.toasted;
  given_ = Source::kNone;
  index_pages_ = 0;
  waste_at_last_pass_ = waste_;
}

void NodeFilter::forget() {
  source_ = Source::kNone;
  for (RowSet* rows : {&rows_, &tested_, &passed_}) rows->clear();
  blocks_to_scan_.reset();
  waste_ = 0;
}

// Tests.

bool NodeFilter::meets_conditions(TupleTableSlot* row) {
  const auto evaluate = [&] {
    return pg::call([&] { return parts_.conditions.meets_early(row); });
  };
  if (!parts_.conditions.early_is_volatile()) return evaluate();
  const RowId version = to_row_id(&row->tts_tid);
  if (!tested_.contains(version)) {
    tested_.add(version);
    if (evaluate()) passed_.add(version);
  }
  return passed_.contains(version);
}

bool NodeFilter::meets_conditions(RowId id) {
  TupleTableSlot* row = parts_.table.fetch(id);
  return row != nullptr && meets_conditions(row);
}

void NodeFilter::add_waste(double pages) {
  waste_ += pages;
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
  if (passes && parts_.join != nullptr && given_ != Source::kJoin) {
    passes = parts_.join->keeps(
        pg::call([&] { return parts_.conditions.project(row, Distance::null()); }));
  }
  if (passes) {
    waste_at_last_pass_ = waste_;
    return Verdict::kPassed;
  }
  add_waste(std::max(kLeastTestCost, static_cast<double>(pg::pages_read() - before)));
  return Verdict::kRejected;
}

// Sources.

bool NodeFilter::may_read_bitmap() const {
  return parts_.bitmap != nullptr && source_ == Source::kNone && pg::is_heap(parts_.table.table());
}

void NodeFilter::read_bitmap() {
  auto* bitmap = pg::call([&] {
    ExecReScan(parts_.bitmap);
    return reinterpret_cast<TIDBitmap*>(MultiExecProcNode(parts_.bitmap));
  });
  rows_ = gpuivfpq::read_bitmap(parts_.table.table(), bitmap,
                                [this](RowId id) { return meets_conditions(id); });
  pg::call([&] { tbm_free(bitmap); });
  source_ = Source::kBitmap;
  blocks_to_scan_.reset();
  waste_ = 0;
}

// A range search already reads the table in its order, and a join's source tests these conditions
// too.
bool NodeFilter::may_scan() const {
  const double rows = source_ == Source::kNone ? parts_.table.table()->rd_rel->reltuples
                                               : static_cast<double>(rows_.size());
  return source_ <= Source::kBitmap && !may_read_bitmap() && parts_.conditions.has_early() &&
         parts_.plan.mode != NodeMode::kRange &&
         (parts_.join == nullptr || !parts_.join->has_source()) &&
         (max_table_reads_ == 0 || (rows >= 0 && rows <= static_cast<double>(max_table_reads_)));
}

// Returns the pages that scan() would read.
double NodeFilter::scan_pages() {
  Relation table = parts_.table.table();
  const bool whole = source_ == Source::kNone;
  if (!blocks_to_scan_) blocks_to_scan_ = whole ? pg::block_count(table) : rows_.blocks();
  const double rows = whole ? table->rd_rel->reltuples : static_cast<double>(rows_.size());
  return *blocks_to_scan_ +
         std::max(rows, *blocks_to_scan_) * pages_of_conditions_ / static_cast<double>(tests_ + 1);
}

// Tests the rows of the bitmap, or else those of the whole table, in the table's order.
void NodeFilter::scan() {
  if (source_ == Source::kNone) {
    rows_ = scan_table(parts_.table.table(), parts_.table.snapshot(),
                       [this](TupleTableSlot* row) { return meets_conditions(row); });
    source_ = Source::kTableScan;
    return;
  }
  RowSet passing;
  for (RowSet::Cursor cursor(rows_); !cursor.done();) {
    pg::poll();
    const RowId id = cursor.next();
    if (meets_conditions(id)) passing.add(id);
  }
  rows_ = std::move(passing);
  source_ = Source::kBitmapHeapScan;
}

// Returns the smallest set that is known, unless the search already has it.
std::optional<PassingRows> NodeFilter::new_rows() {
  const RowSet* joined =
      parts_.join != nullptr ? parts_.join->rows_of(parts_.table.table()) : nullptr;
  const Source best = joined != nullptr ? Source::kJoin : source_;
  if (std::exchange(given_, best) == best) return std::nullopt;
  return PassingRows{joined != nullptr ? joined : &rows_, kSourceNames[static_cast<size_t>(best)]};
}

// Choices.

std::optional<PassingRows> NodeFilter::find_before_search(double search_cost) {
  if (!parts_.plan.covers_early_quals) return std::nullopt;
  if (const auto known = new_rows()) return known;
  const double spared = kSparedShareOfSearch * search_cost;
  const auto wanted = static_cast<double>(rows_wanted_);
  if (may_read_bitmap() &&
      parts_.plan.bitmap_cost <= spared + wanted * parts_.plan.candidates_per_row) {
    read_bitmap();
  } else if (parts_.join != nullptr) {
    parts_.join->run_if_cheaper_than_search(spared, rows_wanted_);
  }
  // So many candidates would cost more than a scan, even if none were rejected.
  if (wanted > kFreePages && may_scan() &&
      wanted > kFreePages + allowed_waste(scan_pages(), toasted_))
    scan();
  return new_rows();
}

std::optional<PassingRows> NodeFilter::find_after_rejections(double index_pages) {
  if (!parts_.plan.covers_early_quals || given_ == Source::kJoin) return std::nullopt;
  add_waste(index_pages - std::exchange(index_pages_, index_pages));
  const double free_pages = kFreePages / parts_.scans;
  // The estimate may be far too high, so a long run of rejections also leads to the bitmap.
  if (may_read_bitmap() && (waste_ > kWasteBeforeBitmap * parts_.plan.bitmap_cost ||
                            waste_ > waste_at_last_pass_ + free_pages)) {
    read_bitmap();
  } else if (waste_ > free_pages && may_scan() &&
             waste_ > free_pages + allowed_waste(scan_pages(), toasted_)) {
    scan();
  } else if (parts_.join != nullptr) {
    parts_.join->run_for_waste(toasted_);
  }
  return new_rows();
}

}  // namespace gpuivfpq
