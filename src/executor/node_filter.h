// The planner node's RowFilter. It tests candidates against the early conditions and the joins, and
// decides when to find the passing rows instead: from another index, a join or a table scan.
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
  void forget() { known_ = {}; }
  // Returns a filter that offers the set with which the next search will start, and reads nothing.
  // It serves only to work out that search's first round.
  RowFilter* preview();

  Verdict test(RowId id) override;
  std::optional<PassingRows> find_before_search(double search_cost) override;
  std::optional<PassingRows> find_after_rejections(double index_pages) override;

  // Tests the early conditions alone.
  bool meets_conditions(TupleTableSlot* row);
  // Returns the last set that was found for this search, or null.
  const RowSet* rows() const { return given_; }
  // Returns the number of blocks that hold those rows.
  double blocks() const { return given_blocks_; }
  // Returns the smallest set that other indexes and the joins give, whatever it costs; or null, if
  // they give none.
  const RowSet* find_rows();

 private:
  // What has been learned of the conditions. It serves later searches too, until forget().
  struct Knowledge {
    std::optional<RowSet> rows;  // each step below narrows this
    const char* source = nullptr;
    std::shared_ptr<const RowBloomBuilder> bloom;  // of those rows, once a search has made one
    bool read_bitmap = false;
    bool read_join_keys = false;
    bool read_subquery = false;
    bool scanned = false;
    uint64_t join_restarts = 0;  // when the keys were read
    // Attempts that were given up have shown these.
    double least_bitmap_cost = 0;
    double least_subquery_cost = 0;
    std::optional<double> blocks;  // of `rows`, or else of the table
    double waste = 0;              // pages spent on rejected rows since the last step
    // Volatile conditions' answers, by the version's own address.
    RowSet tested;
    RowSet passed;
  };

  struct Preview final : RowFilter {
    Verdict test(RowId /*id*/) override { return Verdict::kRejected; }
    std::optional<PassingRows> find_before_search(double /*cost*/) override { return rows; }
    std::optional<PassingRows> find_after_rejections(double /*pages*/) override { return {}; }

    std::optional<PassingRows> rows;
  };

  bool meets_conditions(RowId id);
  void add_waste(double pages);

  void narrow(RowSet rows, const char* source);
  bool may_read_bitmap() const;
  double bitmap_cost() const;
  std::optional<RowSet> read_bitmap(double budget);
  void try_bitmap(double budget);
  bool can_afford_keys(double keys);
  void try_join_keys();
  std::optional<RowSet> look_up(const KeyLookup& lookup, Datum keys, double budget);
  TupleHashTable unread_subquery() const;
  void try_subquery_keys(TupleHashTable keys, double justified_cost);
  bool is_due(double cost) const;
  bool may_scan() const;
  double scan_pages();
  void scan();
  std::optional<PassingRows> joined_rows();
  std::optional<PassingRows> known_rows();
  std::optional<PassingRows> new_rows();

  Parts parts_;
  Knowledge known_;
  Preview preview_;
  // Of the rows that the joins keep, as they were after so many restarts.
  std::shared_ptr<const RowBloomBuilder> join_bloom_;
  uint64_t join_bloom_restarts_ = 0;
  uint64_t tests_ = 0;
  double pages_of_conditions_ = 0;  // what the conditions themselves read, as for a subquery

  // These belong to one search.
  uint64_t rows_wanted_ = 0;
  uint64_t max_table_reads_ = 0;
  bool toasted_ = false;
  const RowSet* given_ = nullptr;
  double given_blocks_ = 0;
  bool narrowed_ = false;  // since a set was last given
  bool given_join_rows_ = false;
  double index_pages_ = 0;
  uint64_t passes_ = 0;
  double waste_at_last_pass_ = 0;
};

}  // namespace gpuivfpq
