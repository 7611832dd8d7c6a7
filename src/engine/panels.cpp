#include "engine/panels.h"

#include <algorithm>
#include <array>

#include "engine/quantizer.h"
#include "engine/simd.h"

namespace gpuivfpq {

Panels::Panels(uint32_t subspaces, uint32_t count, uint32_t width)
    : subspaces_(subspaces),
      count_(count),
      padded_(divide_up(count_, kPanelVectors) * kPanelVectors),
      width_(width) {}

Panels::Panels(const float* vectors, uint32_t subspaces, uint32_t count, uint32_t width)
    : Panels(subspaces, count, width) {
  owned_.resize(floats(subspaces, count, width));
  pack(vectors, subspaces, count, width, owned_.data());
}

size_t Panels::floats(uint32_t subspaces, uint32_t count, uint32_t width) {
  return Panels(subspaces, count, width).norms_offset(subspaces);
}

void Panels::pack(const float* vectors, uint32_t subspaces, uint32_t count, uint32_t width,
                  float* packed) {
  const Panels layout(subspaces, count, width);
  for (size_t subspace = 0; subspace < subspaces; ++subspace) {
    for (size_t v = 0; v < count; ++v) {
      const float* source = vectors + (subspace * count + v) * width;
      const size_t lane = v % kPanelVectors;
      float* target = packed + layout.panels_offset(subspace) + (v - lane) * width + lane;
      for (size_t i = 0; i < width; ++i) target[i * kPanelVectors] = -2 * source[i];
      packed[layout.norms_offset(subspace) + v] = simd().dot(source, source, width);
    }
  }
}

Panels Panels::over(const float* packed, uint32_t subspaces, uint32_t count, uint32_t width) {
  Panels panels(subspaces, count, width);
  panels.borrowed_ = packed;
  return panels;
}

void Panels::score(uint32_t subspace, const float* points, size_t stride, size_t rows,
                   float* scores) const {
  simd().score_panels(panels(subspace), norms(subspace), padded_, width_, points, stride, rows,
                      scores);
}

void Panels::multiply(uint32_t subspace, const float* point, float* products) const {
  simd().score_panels(panels(subspace), nullptr, padded_, width_, point, 0, 1, products);
}

void Panels::nearest(uint32_t subspace, const float* points, size_t stride, size_t rows,
                     uint32_t* labels) const {
  constexpr size_t kVectorsAtOnce = 256;
  const Simd& loops = simd();
  std::array<float, kBlockRows * kVectorsAtOnce> scores;
  std::array<float, kBlockRows> least{};
  for (size_t first = 0; first < count_; first += kVectorsAtOnce) {
    const size_t vectors = std::min(kVectorsAtOnce, padded_ - first);
    loops.score_panels(panels(subspace) + first * width_, norms(subspace) + first, vectors, width_,
                       points, stride, rows, scores.data());
    for (size_t r = 0; r < rows; ++r) {
      const uint32_t best = loops.smallest(&scores[r * vectors], std::min(vectors, count_ - first));
      if (first > 0 && !(scores[r * vectors + best] < least[r])) continue;
      least[r] = scores[r * vectors + best];
      labels[r] = first + best;
    }
  }
}

}  // namespace gpuivfpq
