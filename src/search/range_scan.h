// Every visible row of a scope, exactly, in no order.
#pragma once

#include <optional>
#include <vector>

#include "search/candidate_stream.h"

namespace gpuivfpq {

class RangeScan {
 public:
  // An empty centre is NULL. The index, the scope and `measure` must outlive the scan.
  RangeScan(const OpenIndex& index, std::span<const float> center, const Scope& scope,
            const Measure& measure);

  std::optional<RowId> next();
  void report() const { candidates_.report(); }

 private:
  void gather();

  CandidateStream candidates_;
  const Scope& scope_;
  const Measure& measure_;
  std::vector<RowId> gathered_;  // the next is at the back
  size_t batch_rows_;
};

}  // namespace gpuivfpq
