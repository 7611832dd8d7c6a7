// The joins above a top-k's scans, used as a filter of those scans. One copy of the joins tests a
// candidate. Another plan, the source, lists the rows that they keep, or else the keys by which a
// B-tree finds those. It runs a little at a time, as rejected candidates make that worth its cost.
#pragma once

#include <optional>
#include <unordered_map>

#include "postgres/server.h"
#include "table/row_set.h"

namespace gpuivfpq {

// What the planner says of the source. Costs are in page reads.
struct JoinSource {
  int cost;                // an estimate
  int scanned_pages;       // of the tables that it reads whole before its first row
  int candidates_per_row;  // an estimate, for each one that the joins keep
  int rows_per_key;        // an estimate; or 0, if the source returns a ctid and a tableoid
};

// Returns what one row of a source costs beyond the source's own pages, its look-up included.
double source_row_cost(int rows_per_key);

class JoinFilter {
 public:
  // `candidate` is the leaf of `test`. `source` may be null.
  JoinFilter(PlanState* test, PlanState* candidate, PlanState* source, JoinSource about)
      : test_(test), candidate_(candidate), source_(source), about_(about) {}

  // Takes a scan's output for a row, and returns whether the joins keep that row.
  bool keeps(TupleTableSlot* output);
  // Adds to what the scans have spent on rejected rows.
  void add_waste(double pages) { run_.waste += pages; }

  // Each of these may run the source further.
  void run_if_cheaper_than_search(double search_cost, uint64_t rows_wanted);
  void run_for_waste(bool toasted);
  void run_to_end() {
    while (is_running()) step();
  }

  bool has_source() const { return source_ != nullptr; }
  // Returns whether the source lists rows, and so tests the table's own conditions too.
  bool lists_rows() const { return source_ != nullptr && about_.rows_per_key == 0; }
  // These return nothing until the source has ended: the table's rows, or an array of keys.
  const RowSet* rows_of(Relation table);
  std::optional<Datum> keys();
  double source_rows() const { return run_.rows; }

  // Prepares for another search, after the plans have been told which parameters changed.
  void restart();
  // Rises whenever earlier rows and keys cease to hold.
  uint64_t restarts() const { return restarts_; }

 private:
  struct Run {
    enum class State { kRunning, kEnded, kAbandoned } state = State::kRunning;
    double waste = 0;
    double pages = 0;
    double rows = 0;
    ArrayBuildState* keys = nullptr;
    Datum array = 0;
    // Both go by the table's OID. The source names versions, whereas an index names their chains.
    std::unordered_map<Oid, RowSet> versions;
    std::unordered_map<Oid, RowSet> chains;
  };

  bool is_running() const { return source_ != nullptr && run_.state == Run::State::kRunning; }
  double source_pages() const;
  double source_cost() const;
  void add_key(TupleTableSlot* row);
  void step();

  PlanState* test_;
  PlanState* candidate_;
  PlanState* source_;
  JoinSource about_;
  Run run_;
  uint64_t restarts_ = 0;
};

}  // namespace gpuivfpq
