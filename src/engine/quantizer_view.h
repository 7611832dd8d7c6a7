// Reads a quantizer whose floats lie elsewhere, such as in memory that processes share.
#pragma once

#include "engine/quantizer.h"

namespace gpuivfpq {

// Rounds a size up, so that the array after it starts on a cache line.
constexpr size_t whole_cache_lines(size_t bytes) { return divide_up(bytes, 64) * 64; }

// Quantizer gives the layout of the floats. They must outlive the view.
class QuantizerView {
 public:
  QuantizerView(const Shape& shape, const float* values) : shape_(shape), values_(values) {}
  QuantizerView(const Quantizer& quantizer)
      : QuantizerView(quantizer.shape(), quantizer.centroids()) {}

  const Shape& shape() const { return shape_; }
  const float* codebooks() const { return values_ + shape_.centroid_floats(); }
  const float* rotation() const { return codebooks() + shape_.codebook_floats(); }
  const float* centroid(uint32_t list) const { return values_ + list * shape_.padded(); }
  const float* codeword(uint32_t subvector, uint32_t code) const {
    return codebooks() + (size_t{subvector} * kCodewords + code) * shape_.width;
  }

 private:
  Shape shape_;
  const float* values_;
};

}  // namespace gpuivfpq
