#include "executor/sort_fallback.h"

#include <algorithm>

#include "postgres/guard.h"
#include "postgres/row_id.h"
#include "table/row_collector.h"

namespace gpuivfpq {
namespace {

// Each search may read this multiple of what the sort would, and all of a query's searches together
// this many pages more.
constexpr double kFreeSearchPages = 800;
constexpr double kSearchShare = 2;
// A search reads about this many pages for each row that it returns.
constexpr double kPagesPerRow = 2.2;

}  // namespace

double SortFallback::sort_pages() {
  if (parts_.filter != nullptr && parts_.filter->rows() != nullptr) return parts_.filter->blocks();
  if (!table_pages_) table_pages_ = pg::block_count(parts_.table.table());
  return *table_pages_;
}

bool SortFallback::exceeds_allowance(double pages) {
  pages += excess_ - kFreeSearchPages / parts_.scans;
  return pages > 0 && pages > kSearchShare * sort_pages();
}

// A sort must read every TOASTed vector, so there it pays only if most rows are wanted.
bool SortFallback::is_cheaper_for(uint64_t rows, bool toasted) {
  const auto wanted = static_cast<double>(rows);
  if (toasted && wanted < parts_.table.table()->rd_rel->reltuples / 2) return false;
  return exceeds_allowance(kPagesPerRow * wanted);
}

void SortFallback::check() {
  if (exceeds_allowance(static_cast<double>(pages_ + pg::pages_read() - resumed_at_))) throw Due();
}

void SortFallback::note_returned(TupleTableSlot* row) {
  returned_.push_back(to_row_id(&row->tts_tid));
}

void SortFallback::sort(SpecialOrder order, Distance least) {
  ++sorts_;
  RowSet returned;
  for (const RowId version : returned_) returned.add(version);
  pg::call([&] { sorter_.begin(parts_.node, order); });
  const auto add = [&](TupleTableSlot* row) {
    if (row == nullptr || returned.contains(to_row_id(&row->tts_tid)) ||
        (parts_.filter != nullptr && !parts_.filter->meets_conditions(row)))
      return;
    pg::call([&] {
      const Distance distance = parts_.conditions.evaluate_distance(parts_.distance, row);
      if (distance >= least && parts_.conditions.meets_late(row, distance)) sorter_.add();
    });
  };
  if (const RowSet* rows = parts_.filter != nullptr ? parts_.filter->find_rows() : nullptr) {
    for (RowSet::Cursor cursor(*rows); !cursor.done(); pg::poll())
      add(parts_.table.fetch(cursor.next()));
  } else {
    scan_table(parts_.table.table(), parts_.table.snapshot(), add);
  }
  parts_.table.unpin();
  pg::call([&] { sorter_.sort(); });
}

void SortFallback::restart() {
  pg::call([&] { sorter_.end(); });
  // A search may overshoot its allowance by one step. Later searches make up for that.
  const double free_pages = kFreeSearchPages / parts_.scans;
  if (pages_ > 0 || excess_ > free_pages) {
    excess_ = std::max(std::min(excess_, free_pages),
                       excess_ + static_cast<double>(pages_) - kSearchShare * sort_pages());
  }
  pages_ = 0;
  returned_.clear();
}

}  // namespace gpuivfpq
