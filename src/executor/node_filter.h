// The planner node's RowFilter. It tests candidates against the early conditions and the joins, and
// decides when to find the passing rows instead: from a bitmap, a join or a table scan.
// docs/design.md, "Other conditions", gives the rules.
#pragma once

#include <optional>

#include "executor/join_filter.h"
#include "executor/node_conditions.h"
#include "search/reranker.h"
#include "search/search_spec.h"

namespace gpuivfpq {

class NodeFilter final : public RowFilter {
 public:
  struct Parts {
    const NodePlan& plan;
    NodeConditions& conditions;
    Reranker& table;
    PlanState* bitmap;  // null if no other index serves the conditions
    JoinFilter* join;   // null if no join is used as a filter
    int scans;          // the number of scans that share the query's allowance for waste
  };

  explicit NodeFilter(const Parts& parts) : parts_(parts) {}

  // Prepares for a search, and becomes its row_filter.
  void attach(SearchSpec& spec);
  // Call this when the conditions may give other answers than before.
  void forget();

  Verdict test(RowId id) override;
  std::optional<PassingRows> find_before_search(double search_cost) override;
  std::optional<PassingRows> find_after_rejections(double index_pages) override;

 private:
  // Each of these gives a subset of the one before.
  enum class Source { kNone, kBitmap, kBitmapHeapScan, kTableScan, kJoin };

  bool meets_conditions(TupleTableSlot* row);
  bool meets_conditions(RowId id);
  void add_waste(double pages);

  bool may_read_bitmap() const;
  void read_bitmap();
  bool may_scan() const;
  double scan_pages();
  void scan();
  std::optional<PassingRows> new_rows();

  Parts parts_;

  // These outlast a search, until forget().
  Source source_ = Source::kNone;
  RowSet rows_;
  std::optional<double> blocks_to_scan_;
  double waste_ = 0;  // pages spent since rows_ was found, for rows that were rejected
  uint64_t tests_ = 0;
  double pages_of_conditions_ = 0;  // what the conditions themselves read, as for a subquery
  // Volatile conditions' answers, by the version's own address.
  RowSet tested_;
  RowSet passed_;

  // These belong to one search.
  uint64_t rows_wanted_ = 0;
  uint64_t max_table_reads_ = 0;
  bool toasted_ = false;
  Source given_ = Source::kNone;
  double index_pages_ = 0;
  double waste_at_last_pass_ = 0;
};

}  // namespace gpuivfpq
