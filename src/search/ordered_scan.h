// Puts candidates in their true order, reading as few table rows as it can: a row is returned as
// soon as no candidate that is still to come can beat it.
#pragma once

#include <deque>
#include <functional>
#include <optional>
#include <queue>
#include <vector>

#include "search/candidate_stream.h"

namespace gpuivfpq {

struct RankedRow {
  Distance distance;
  RowId id;
  bool unread;  // ranked by its fine code, so the caller must read it for visibility

  bool operator==(const RankedRow&) const = default;
  std::strong_ordering operator<=>(const RankedRow&) const = default;
};

class OrderedScan {
 public:
  struct Terms {
    Measure measure;
    uint64_t row_limit = 0;  // on table reads; 0 for none
    // Coded rows are ranked by their fine codes instead, and may then be returned though invisible.
    bool refine = false;
    Scope scope{};
    bool exact = false;  // whatever the settings say
  };

  // An empty query is NULL. The index and the terms must outlive the scan.
  OrderedScan(const OpenIndex& index, std::span<const float> query, const Terms& terms);

  // Makes the first search of each scan in as few batches as can be, wide enough for `rows`.
  static void start_together(const OpenIndex& index, std::deque<OrderedScan>& scans, uint64_t rows,
                             const Chore& chore);

  std::optional<RankedRow> next();

  void report() const { candidates_.report(); }

 private:
  bool can_return() const;
  void rerank(const Prospect& prospect);
  // Ends the scan, with a warning, at its limit on table reads.
  bool may_read();
  std::optional<Distance> read_distance(RowId id);

  const IndexFile& file_;
  Goal goal_;
  CandidateStream candidates_;
  const Terms& terms_;
  bool cut_short_ = false;

  std::priority_queue<RankedRow, std::vector<RankedRow>, std::greater<>> pending_;
  Distance last_returned_ = Distance::lowest();
  uint64_t returned_ = 0;
  uint64_t reads_ = 0;
  uint64_t invisible_ = 0;
  // The latest run of candidates at one and the same distance.
  Distance tied_ = Distance::lowest();
  uint64_t ties_ = 0;
};

}  // namespace gpuivfpq
