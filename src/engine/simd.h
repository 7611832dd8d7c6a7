// The CPU engine's inner loops, in the widest instruction set that the processor has.
#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

namespace gpuivfpq {

// Vectors in one panel: see `score_panels`.
inline constexpr uint32_t kPanelVectors = 32;

struct Simd {
  float (*dot)(const float* left, const float* right, size_t size);
  float (*squared_distance)(const float* left, const float* right, size_t size);
  // sums += factor × values
  void (*add_multiple)(float factor, const float* values, size_t size, float* sums);
  // Rounds values to whole steps, of which the largest is 127, and returns the step.
  float (*round_to_bytes)(const float* values, size_t size, int8_t* steps);
  // The squared distance to such a vector.
  float (*rounded_distance)(const float* values, const int8_t* steps, float step, size_t size);
  // The first smallest of `size` values.
  uint32_t (*smallest)(const float* values, size_t size);
  // scores[r][v] = offsets[v] + point r · vector v, for `vectors` that fill whole panels.
  // panels: [vectors / kPanelVectors][width][kPanelVectors]; offsets may be null.
  void (*score_panels)(const float* panels, const float* offsets, size_t vectors, size_t width,
                       const float* points, size_t stride, size_t rows, float* scores);
  // The sum over s of table[s][codes[s]]. table: [subvectors][256]
  float (*sum_lookups)(const float* table, const uint8_t* codes, size_t subvectors);
  // For 4-bit codes[subvectors][stride] and tables[subvectors][2][16], low half first, each row's
  // sum, which must fit 16 bits. Reads codes and writes sums for up to 31 rows more.
  void (*sum_halves)(const uint8_t* tables, const uint8_t* codes, size_t subvectors, size_t stride,
                     size_t rows, uint16_t* sums);
};

// Every version that this processor can run, widest first.
std::vector<const Simd*> simd_versions();
const Simd& simd();

}  // namespace gpuivfpq
