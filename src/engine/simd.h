// The CPU engine's inner loops, in the widest instruction set that the processor has.
#pragma once

#include <cstddef>
#include <cstdint>

namespace gpuivfpq {

// Vectors in one panel: see `score_panels`.
inline constexpr uint32_t kPanelVectors = 32;

struct Simd {
  float (*dot)(const float* left, const float* right, size_t size);
  float (*squared_distance)(const float* left, const float* right, size_t size);
  // The first smallest of `size` values.
  uint32_t (*smallest)(const float* values, size_t size);
  // scores[r][v] = offsets[v] + point r · vector v, for `vectors` that fill whole panels.
  // panels: [vectors / kPanelVectors][width][kPanelVectors]; offsets may be null.
  void (*score_panels)(const float* panels, const float* offsets, size_t vectors, size_t width,
                       const float* points, size_t stride, size_t rows, float* scores);
  // The sum over s of table[s][codes[s]]. table: [subvectors][256]
  float (*sum_lookups)(const float* table, const uint8_t* codes, size_t subvectors);
};

const Simd& simd();

}  // namespace gpuivfpq
