// The joins above a top-k's scans, used as a filter of those scans. One copy of the joins tests a
// candidate. Another plan of them, the source, lists every row that they keep; it runs a little at
// a time, as the candidates that fail make that worth its cost.
#pragma once

#include <unordered_map>

#include "postgres/server.h"
#include "table/row_set.h"

namespace gpuivfpq {

// The planner's estimates, in page reads.
struct JoinEstimates {
  int source_cost;
  int source_table_pages;  // of the tables that the source reads whole, so a sure lower bound
  int candidates_per_row;  // for each one that the joins keep
};

class JoinFilter {
 public:
  // `candidate` is the leaf of `test`. `source` returns a ctid and a tableoid, and may be null.
  JoinFilter(PlanState* test, PlanState* candidate, PlanState* source, JoinEstimates estimates)
      : test_(test), candidate_(candidate), source_(source), estimates_(estimates) {}

  // Takes a scan's output for a row, and returns whether the joins keep that row.
  bool keeps(TupleTableSlot* output);
  // Adds to what the scans have spent on rejected rows.
  void add_waste(double pages) { waste_ += pages; }

  // Each of these may run the source further.
  void run_if_cheaper_than_search(double search_cost, uint64_t rows_wanted);
  void run_for_waste(bool toasted);

  bool has_source() const { return source_ != nullptr; }
  // Returns the table's rows that the joins keep, or null until the source has ended.
  const RowSet* rows_of(Relation table);
  // Prepares for another search, after the plans have been told which parameters changed.
  void restart();

 private:
  double source_cost() const;
  void step();

  PlanState* test_;
  PlanState* candidate_;
  PlanState* source_;
  JoinEstimates estimates_;
  double waste_ = 0;

  bool ended_ = false;
  double source_pages_ = 0;
  double source_rows_ = 0;
  // Both go by the table's OID. The source names versions, whereas an index names their chains.
  std::unordered_map<Oid, RowSet> versions_;
  std::unordered_map<Oid, RowSet> rows_;
};

}  // namespace gpuivfpq
