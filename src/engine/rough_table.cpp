#include "engine/rough_table.h"

#include <algorithm>
#include <cfloat>
#include <cmath>

#include "engine/simd.h"

namespace gpuivfpq {

RoughTable::RoughTable(std::span<const float> table) : halves_(table.size() / kCodewords * 32) {
  // An entry is the sum of what its two halves add, so a row and a column of them give both.
  std::vector<float> values(halves_.size());
  float magnitude = 0;
  for (size_t s = 0; s < table.size() / kCodewords; ++s) {
    const float* entries = &table[s * kCodewords];
    for (size_t code = 0; code < 16; ++code) {
      values[s * 32 + code] = entries[code];
      values[s * 32 + 16 + code] = entries[code * 16] - entries[0];
    }
  }

  float widest = 0;
  float total = 0;
  for (auto half = values.begin(); half != values.end(); half += 16) {
    const auto [least, most] = std::ranges::minmax(std::span(half, 16));
    std::transform(half, half + 16, half, [least = least](float value) { return value - least; });
    base_ += least;
    widest = std::max(widest, most - least);
    total += most - least;
    magnitude += std::max(-least, most);
  }
  step_ = std::max({widest / UINT8_MAX, total / (UINT16_MAX - 255), FLT_MIN});
  std::transform(values.begin(), values.end(), halves_.begin(), [this](float value) {
    return static_cast<uint8_t>(std::fmin(value / step_, UINT8_MAX));
  });
  // For the rounding of this sum and of the full one.
  base_ -= step_ + magnitude * static_cast<float>(halves_.size()) / 8 * FLT_EPSILON;
}

void RoughTable::scan(const RowRun& run) {
  sums_.resize(run.layout.capacity() + RowLayout::kOverrun);
  const Entry first = run[0];
  simd().sum_halves(halves_.data(), first.codes, halves_.size() / 32, first.stride, run.count,
                    sums_.data());
}

}  // namespace gpuivfpq
