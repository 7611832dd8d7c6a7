// Lets the planner node give up the index, and sort the table's rows instead. A search reads a page
// for each row that it ranks, and again for each that it returns. So where vectors lie in their
// rows, a deep one can cost far more than the table has pages.
#pragma once

#include <optional>
#include <vector>

#include "executor/node_filter.h"
#include "executor/row_sorter.h"

namespace gpuivfpq {

class SortFallback {
 public:
  // check() throws this.
  struct Due {};

  struct Parts {
    CustomScanState* node;
    NodeConditions& conditions;
    Reranker& table;
    NodeFilter* filter;   // may be null
    ExprState* distance;  // of a table row
    int scans;            // the number of scans that share the query's allowance for waste
  };

  explicit SortFallback(const Parts& parts) : parts_(parts) {}

  // Returns whether sorting is cheaper than a search that is to return so many rows.
  bool is_cheaper_for(uint64_t rows, bool toasted);

  // The pages that are read between these two count as the search's.
  void resume() { resumed_at_ = pg::pages_read(); }
  void pause() { pages_ += pg::pages_read() - resumed_at_; }
  // Throws Due if the search has cost enough to justify a sort. Call it between those two.
  void check();
  void note_returned(TupleTableSlot* row);

  // Sorts the rows that pass and have not been returned, except any that are nearer than `least`.
  void sort(SpecialOrder order, Distance least);
  // Prepares for another search, before the filter does.
  void restart();
  uint64_t sorts() const { return sorts_; }
  bool has_sorted() const { return sorter_.is_active(); }

  // These two raise PostgreSQL errors directly.
  TupleTableSlot* next() { return sorter_.next(); }
  void end() { sorter_.end(); }

 private:
  double sort_pages();
  bool exceeds_allowance(double pages);

  Parts parts_;
  RowSorter sorter_;
  uint64_t sorts_ = 0;
  std::optional<double> table_pages_;
  double excess_ = 0;  // what earlier searches read beyond their own allowances
  int64 resumed_at_ = 0;
  int64 pages_ = 0;
  std::vector<RowId> returned_;  // by the versions' own addresses
};

}  // namespace gpuivfpq
