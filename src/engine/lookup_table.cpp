#include "engine/lookup_table.h"

#include <algorithm>
#include <array>
#include <cfloat>
#include <cmath>
#include <utility>

#include "engine/codebooks.h"
#include "engine/simd.h"

namespace gpuivfpq {
namespace {

constexpr float kLargestEntry = 127;

}  // namespace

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
  step_ = std::max({widest / kLargestEntry, total / (UINT16_MAX - 255), FLT_MIN});
  const float parts =
      std::min(kLargestEntry, std::floor(UINT16_MAX / static_cast<float>(floors.size())));
  remainder_step_ = step_ / parts;
  rounded_.resize(products_.size());
  remainders_.resize(products_.size());
  // The compiler vectorizes the inner loop, which it would not if that wrote to the vectors.
  for (size_t half = 0; half < floors.size(); ++half) {
    std::array<uint8_t, kHalfCodewords> wholes{};
    std::array<uint8_t, kHalfCodewords> remainders{};
    for (size_t code = 0; code < kHalfCodewords; ++code) {
      const float steps =
          std::min(kLargestEntry, (products_[half * kHalfCodewords + code] - floors[half]) / step_);
      wholes[code] = static_cast<uint8_t>(steps);
      remainders[code] = static_cast<uint8_t>((steps - static_cast<float>(wholes[code])) * parts);
    }
    std::ranges::copy(wholes, &rounded_[half * kHalfCodewords]);
    std::ranges::copy(remainders, &remainders_[half * kHalfCodewords]);
  }
  // Allow for the rounding of both the bound's sum and the exact sum.
  base_ -= step_ + magnitude * static_cast<float>(4 * subvectors_) * FLT_EPSILON;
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

void LookupTable::add_to_bounds(const RowRun& run, const std::vector<uint8_t>& table, float step,
                                std::span<const std::byte> upcoming) {
  sums_.resize(run.layout.capacity() + RowLayout::kOverrun);
  const Entry first = run[0];
  simd().sum_halves(table.data(), first.codes, subvectors_, first.stride, run.count, sums_.data(),
                    upcoming);
  std::transform(
      bounds_.begin(), bounds_.end(), sums_.begin(), bounds_.begin(),
      [step](float bound, uint16_t sum) { return bound + step * static_cast<float>(sum); });
}

std::span<const float> LookupTable::bounds(const RowRun& run, std::span<const std::byte> upcoming) {
  bounds_.assign(run.count, base_);
  add_to_bounds(run, rounded_, step_, upcoming);
  return bounds_;
}

void LookupTable::tighten_bounds(const RowRun& run) {
  add_to_bounds(run, remainders_, remainder_step_, {});
}

}  // namespace gpuivfpq
