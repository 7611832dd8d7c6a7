// A quantizer's codebooks, laid out for the CPU to compare all codewords with a subvector at once.
#pragma once

#include <cstdint>
#include <vector>

#include "engine/panels.h"
#include "engine/quantizer_view.h"

namespace gpuivfpq {

// The number of codewords for each half of a 4-bit subvector. A lookup table has the low half's
// entries first.
inline constexpr uint32_t kHalfCodewords = 16;

class Codebooks {
 public:
  // Upper bound on the residuals in one call of encode().
  static constexpr size_t kBlockRows = 8;

  explicit Codebooks(const QuantizerView& quantizer);

  // These let the layout lie in the caller's memory. pack() fills bytes() bytes, which must be zero
  // beforehand, and the constructor's result reads them for as long as it lives.
  static size_t bytes(const Shape& shape);
  static void pack(const QuantizerView& quantizer, std::byte* packed);
  Codebooks(const Shape& shape, const std::byte* packed);

  // Returns the lookup table, -2 v·codeword, as [subvectors][kCodewords], or for 4 bits as
  // [subvectors][2][kHalfCodewords].
  std::vector<float> table(const float* vector) const;
  // residuals: [rows][padded]; codes: [rows][code_bytes]
  void encode(const float* residuals, size_t rows, uint8_t* codes) const;
  // Returns the 8-bit code of one subvector. point: [width]
  uint8_t nearest(uint32_t subvector, const float* point) const;

 private:
  Shape shape_;
  Panels panels_;
};

}  // namespace gpuivfpq
