#include "engine/codebooks.h"

#include <algorithm>
#include <array>

#include "engine/simd.h"

namespace gpuivfpq {
namespace {

uint32_t panel_vectors(const Shape& shape) {
  return shape.bits == 8 ? kCodewords : 2 * kHalfCodewords;
}

// The 256 codewords of a 4-bit subvector are sums of 32 vectors, each of which is zero in one half.
// The panels hold only those 32.
std::vector<float> split_into_halves(const QuantizerView& quantizer) {
  const Shape& shape = quantizer.shape();
  const size_t half = shape.width / 2;
  std::vector<float> halves(shape.padded() * 2 * kHalfCodewords);
  for (uint32_t s = 0; s < shape.subvectors; ++s) {
    for (uint32_t code = 0; code < kHalfCodewords; ++code) {
      float* low = &halves[(size_t{s} * 2 * kHalfCodewords + code) * shape.width];
      float* high = low + size_t{kHalfCodewords} * shape.width;
      std::copy_n(quantizer.codeword(s, code), half, low);
      std::copy_n(quantizer.codeword(s, code * kHalfCodewords) + half, half, high + half);
    }
  }
  return halves;
}

}  // namespace

Codebooks::Codebooks(const QuantizerView& quantizer)
    : shape_(quantizer.shape()),
      panels_(shape_.bits == 8 ? quantizer.codebooks() : split_into_halves(quantizer).data(),
              shape_.subvectors, panel_vectors(shape_), shape_.width) {}

size_t Codebooks::bytes(const Shape& shape) {
  return Panels::floats(shape.subvectors, panel_vectors(shape), shape.width) * sizeof(float);
}

void Codebooks::pack(const QuantizerView& quantizer, std::byte* packed) {
  const Shape& shape = quantizer.shape();
  Panels::pack(shape.bits == 8 ? quantizer.codebooks() : split_into_halves(quantizer).data(),
               shape.subvectors, panel_vectors(shape), shape.width,
               reinterpret_cast<float*>(packed));
}

Codebooks::Codebooks(const Shape& shape, const std::byte* packed)
    : shape_(shape),
      panels_(Panels::over(reinterpret_cast<const float*>(packed), shape.subvectors,
                           panel_vectors(shape), shape.width)) {}

std::vector<float> Codebooks::table(const float* vector) const {
  std::vector<float> products(shape_.subvectors * panels_.stride());
  for (size_t s = 0; s < shape_.subvectors; ++s) {
    panels_.multiply(s, vector + s * shape_.width, &products[s * panels_.stride()]);
  }
  return products;
}

void Codebooks::encode(const float* residuals, size_t rows, uint8_t* codes) const {
  const auto smallest = simd().smallest;
  std::array<float, kBlockRows * kCodewords> scores{};
  for (size_t s = 0; s < shape_.subvectors; ++s) {
    panels_.score(s, residuals + s * shape_.width, shape_.padded(), rows, scores.data());
    for (size_t r = 0; r < rows; ++r) {
      const float* row = &scores[r * panels_.stride()];
      codes[r * shape_.code_bytes() + s] = static_cast<uint8_t>(
          shape_.bits == 8 ? smallest(row, kCodewords)
                           : smallest(row, kHalfCodewords) +
                                 kHalfCodewords * smallest(row + kHalfCodewords, kHalfCodewords));
    }
  }
}

uint8_t Codebooks::nearest(uint32_t subvector, const float* point) const {
  std::array<float, kCodewords> scores;
  panels_.score(subvector, point, 0, 1, scores.data());
  return static_cast<uint8_t>(simd().smallest(scores.data(), kCodewords));
}

}  // namespace gpuivfpq
