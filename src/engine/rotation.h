// Rotates vectors on the CPU. A rotated quantizer's centroids and codewords lie in a space whose
// axes are the rows of its matrix. The rotation preserves distances.
#pragma once

#include <vector>

#include "engine/engine.h"
#include "engine/quantizer_view.h"

namespace gpuivfpq {

// Implements Engine::multiply.
void dot_products(const Points& points, const float* vectors, uint32_t count, float* products);

// Prepared vectors[count][padded], rotated if the quantizer has a rotation. The originals must
// outlive this object.
class RotatedVectors {
 public:
  RotatedVectors(const QuantizerView& quantizer, const float* vectors, size_t count);

  const float* data() const { return copy_.empty() ? originals_ : copy_.data(); }

 private:
  const float* originals_;
  std::vector<float> copy_;
};

}  // namespace gpuivfpq
