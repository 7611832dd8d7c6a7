// Puts candidates in their true order, reading as few table rows as it can: a row is returned as
// soon as no candidate that is still to come can beat it.
#pragma once

#include <deque>
#include <optional>

#include "search/candidate_stream.h"
#include "search/row_queue.h"

namespace gpuivfpq {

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

  RowQueue pending_;
  Distance last_returned_ = Distance::lowest();
  uint64_t returned_ = 0;
  uint64_t reads_ = 0;
  uint64_t invisible_ = 0;
  // The latest run of candidates at one and the same distance.
  Distance tied_ = Distance::lowest();
  uint64_t ties_ = 0;
};

}  // namespace gpuivfpq
