// One query's products with every codeword, from which the CPU scores rows.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "engine/rows.h"

namespace gpuivfpq {

class LookupTable {
 public:
  // products: Codebooks::table
  LookupTable(const Shape& shape, std::vector<float> products);

  float sum(const Entry& entry) const;

  // Only 4-bit codes have these: for each row of a run, a quick lower bound on its sum. They come
  // from a copy of the table that is rounded down to bytes, and last until the next call.
  bool has_bounds() const { return !rough_.empty(); }
  std::span<const float> bounds(const RowRun& run);

 private:
  void round_down();

  size_t subvectors_;
  std::vector<float> products_;
  std::vector<uint8_t> rough_;  // in steps above the least of each half's products
  float base_ = 0;
  float step_ = 0;
  std::vector<uint16_t> sums_;
  std::vector<float> bounds_;
};

}  // namespace gpuivfpq
