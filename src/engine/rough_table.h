// A lookup table for 4-bit codes, rounded down to bytes. Its sums are quick lower bounds, with
// which a scan passes over most rows; the rest are scored in full, so the results do not change.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "engine/rows.h"

namespace gpuivfpq {

class RoughTable {
 public:
  // table: [subvectors][kCodewords]
  explicit RoughTable(std::span<const float> table);

  void scan(const RowRun& run);
  // At most the sum of the lookups of a row of the last run.
  float bound(uint32_t slot) const { return base_ + step_ * static_cast<float>(sums_[slot]); }

 private:
  std::vector<uint8_t> halves_;  // [subvectors][2][16]
  float base_ = 0;
  float step_ = 0;
  std::vector<uint16_t> sums_;
};

}  // namespace gpuivfpq
