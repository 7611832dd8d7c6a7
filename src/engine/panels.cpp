#include "engine/panels.h"

#include "engine/quantizer.h"
#include "engine/simd.h"

namespace gpuivfpq {

Panels::Panels(const float* vectors, uint32_t groups, uint32_t count, uint32_t width)
    : count_(count),
      padded_(divide_up(count_, kPanelVectors) * kPanelVectors),
      width_(width),
      values_(groups * padded_ * width_),
      norms_(groups * padded_) {
  for (size_t group = 0; group < groups; ++group) {
    for (size_t v = 0; v < count_; ++v) {
      const float* source = vectors + (group * count_ + v) * width_;
      const size_t lane = v % kPanelVectors;
      float* target = values_.data() + (group * padded_ + v - lane) * width_ + lane;
      for (size_t i = 0; i < width_; ++i) target[i * kPanelVectors] = -2 * source[i];
      norms_[group * padded_ + v] = simd().dot(source, source, width_);
    }
  }
}

void Panels::score(uint32_t group, const float* points, size_t stride, size_t rows,
                   float* scores) const {
  simd().score_panels(panels(group), norms_.data() + group * padded_, padded_, width_, points,
                      stride, rows, scores);
}

void Panels::multiply(uint32_t group, const float* point, float* products) const {
  simd().score_panels(panels(group), nullptr, padded_, width_, point, 0, 1, products);
}

void Panels::nearest(uint32_t group, const float* points, size_t stride, size_t rows,
                     uint32_t* labels) {
  if (scores_.size() < rows * padded_) scores_.resize(rows * padded_);
  score(group, points, stride, rows, scores_.data());
  const auto smallest = simd().smallest;
  for (size_t r = 0; r < rows; ++r) labels[r] = smallest(scores_.data() + r * padded_, count_);
}

}  // namespace gpuivfpq
