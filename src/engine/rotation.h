// Rotating vectors on the CPU. A rotated quantizer's centroids and codewords lie in a space of its
// own, whose axes are the rows of its matrix. Distances are the same there.
#pragma once

#include <vector>

#include "engine/engine.h"

namespace gpuivfpq {

// As Engine::multiply.
void dot_products(const Points& points, const float* vectors, uint32_t count, float* products);

// Prepared vectors[count][padded] in a quantizer's space. The originals must outlive it.
class Rotated {
 public:
  Rotated(const Quantizer& quantizer, const float* vectors, size_t count);

  const float* data() const { return copy_.empty() ? originals_ : copy_.data(); }

 private:
  const float* originals_;
  std::vector<float> copy_;
};

}  // namespace gpuivfpq
