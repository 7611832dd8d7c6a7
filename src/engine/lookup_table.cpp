#include "engine/lookup_table.h"

#include <algorithm>
#include <cfloat>
#include <cmath>
#include <utility>

#include "engine/codebooks.h"
#include "engine/simd.h"

namespace gpuivfpq {

LookupTable::LookupTable(const Shape& shape, std::vector<float> products)
    : subvectors_(shape.subvectors), products_(std::move(products)) {
  if (shape.bits == 4) round_down();
}

void LookupTable::round_down() {
  std::vector<float> floors(2 * subvectors_);
  float widest = 0;
  float total = 0;
  float magnitude = 0;
  for (size_t half = 0; half < floors.size(); ++half) {
    float least = INFINITY;
    float most = -INFINITY;
    for (const float value : std::span(&products_[half * kHalfCodewords], kHalfCodewords)) {
      least = std::min(least, value);
      most = std::max(most, value);
    }
    floors[half] = least;
    base_ += least;
    widest = std::max(widest, most - least);
    total += most - least;
    magnitude += std::max(-least, most);
  }
  step_ = std::max(
      {widest / UINT8_MAX, total / static_cast<float>(2 * (UINT16_MAX - subvectors_)), FLT_MIN});
  rounded_.resize(products_.size());
  for (size_t half = 0; half < floors.size(); ++half) {
    const float* values = &products_[half * kHalfCodewords];
    std::transform(values, values + kHalfCodewords, &rounded_[half * kHalfCodewords],
                   [least = floors[half], step = step_](float value) {
                     return static_cast<uint8_t>(std::min(255.0F, (value - least) / step));
                   });
  }
  // Allow for each mean's rounding up, and for the rounding of the bound's sum and the exact sum.
  base_ -= step_ * static_cast<float>(subvectors_ + 1) +
           magnitude * static_cast<float>(4 * subvectors_) * FLT_EPSILON;
}

float LookupTable::sum(const Entry& entry) const {
  if (!has_bounds()) return simd().sum_lookups(products_.data(), entry.codes, subvectors_);
  const auto lookup = [&](size_t s) {
    const float* low = &products_[s * 2 * kHalfCodewords];
    const uint8_t code = entry.code(s);
    return low[code % kHalfCodewords] + low[kHalfCodewords + code / kHalfCodewords];
  };
  float even = subvectors_ % 2 != 0 ? lookup(subvectors_ - 1) : 0;
  float odd = 0;
  for (size_t s = 0; s + 1 < subvectors_; s += 2) {
    even += lookup(s);
    odd += lookup(s + 1);
  }
  return even + odd;
}

std::span<const float> LookupTable::bounds(const RowRun& run, std::span<const std::byte> upcoming) {
  sums_.resize(run.layout.capacity() + RowLayout::kOverrun);
  bounds_.resize(run.count);
  const Entry first = run[0];
  simd().sum_halves(rounded_.data(), first.codes, subvectors_, first.stride, run.count,
                    sums_.data(), upcoming);
  std::transform(sums_.begin(), sums_.begin() + run.count, bounds_.begin(),
                 [base = base_, step = 2 * step_](uint16_t sum) {
                   return base + step * static_cast<float>(sum);
                 });
  return bounds_;
}

}  // namespace gpuivfpq
