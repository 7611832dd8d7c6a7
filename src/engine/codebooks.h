// A quantizer's codebooks, laid out for the CPU to compare all codewords with a subvector at once.
#pragma once

#include <cstdint>
#include <vector>

#include "engine/panels.h"
#include "engine/quantizer.h"

namespace gpuivfpq {

// The codewords of one half of a 4-bit subvector. A table has those of the low half, then the high.
inline constexpr uint32_t kHalfCodewords = 16;

class Codebooks {
 public:
  // Residuals to encode in one call.
  static constexpr size_t kBlockRows = 8;

  explicit Codebooks(const Quantizer& quantizer);

  // -2 v·codeword, as [subvectors][kCodewords], or for 4 bits [subvectors][2][kHalfCodewords].
  std::vector<float> table(const float* vector) const;
  // residuals: [rows][padded]; codes: [rows][code_bytes]
  void encode(const float* residuals, size_t rows, uint8_t* codes) const;

  size_t bytes() const { return panels_.bytes(); }

 private:
  Shape shape_;
  Panels panels_;
};

}  // namespace gpuivfpq
