// Puts candidates in their true order, reading as few table rows as it can: a row is returned as
// soon as no candidate that is still to come can beat it.
#pragma once

#include <functional>
#include <optional>
#include <queue>
#include <vector>

#include "search/candidate_stream.h"

namespace gpuivfpq {

struct RankedRow {
  Distance distance;
  RowId id;

  bool operator==(const RankedRow&) const = default;
  std::strong_ordering operator<=>(const RankedRow&) const = default;
};

class OrderedScan {
 public:
  // The operator's result for a row of the table, or nothing if the row is not visible.
  using Measure = std::function<std::optional<Distance>(RowId)>;

  // An empty query is NULL. `row_limit` is on table reads, and 0 for none.
  OrderedScan(IndexFile file, std::span<const float> query, Measure measure, uint64_t row_limit);

  std::optional<RankedRow> next();

  const Effort& effort() const { return candidates_.effort(); }
  uint64_t rows_reranked() const { return reranked_; }

 private:
  bool can_return() const;
  void rerank(RowId id);

  const char* index_name_;
  CandidateStream candidates_;
  Measure measure_;
  uint64_t row_limit_;
  bool exact_;
  bool cut_short_ = false;

  std::priority_queue<RankedRow, std::vector<RankedRow>, std::greater<>> pending_;
  Distance last_returned_ = Distance::lowest();
  uint64_t returned_ = 0;
  uint64_t reranked_ = 0;
  uint64_t invisible_ = 0;
  // The latest run of candidates at one and the same distance.
  Distance tied_ = Distance::lowest();
  uint64_t ties_ = 0;
};

}  // namespace gpuivfpq
