// One query's products with every codeword, from which the CPU scores rows.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "engine/rows.h"

namespace gpuivfpq {

class LookupTable {
 public:
  // `products` comes from Codebooks::table.
  LookupTable(const Shape& shape, std::vector<float> products);

  float sum(const Entry& entry) const;

  // With 4-bit codes only, bounds() returns a quick lower bound on sum() for each row of a run. It
  // uses a copy of the table that is rounded down to bytes. The result is valid until the next
  // call. `upcoming` is prefetched meanwhile.
  bool has_bounds() const { return !rounded_.empty(); }
  std::span<const float> bounds(const RowRun& run, std::span<const std::byte> upcoming);
  // Raises the bounds that were just returned for this run to nearly the sums, at the same cost
  // again.
  void tighten_bounds(const RowRun& run);

 private:
  void round_down();
  void add_to_bounds(const RowRun& run, const std::vector<uint8_t>& table, float step,
                     std::span<const std::byte> upcoming);

  size_t subvectors_;
  std::vector<float> products_;
  std::vector<uint8_t> rounded_;     // in steps above the least of each half's products
  std::vector<uint8_t> remainders_;  // what that rounding left, in smaller steps
  float base_ = 0;
  float step_ = 0;
  float remainder_step_ = 0;
  std::vector<uint16_t> sums_;
  std::vector<float> bounds_;
};

}  // namespace gpuivfpq
