#include "engine/rotation.h"

#include <algorithm>

#include "engine/simd.h"

namespace gpuivfpq {

// A few points stay in the CPU's cache while all the vectors are read.
void dot_products(const Points& points, const float* vectors, uint32_t count, float* products) {
  constexpr size_t kPointsAtOnce = 8;
  const Simd& loops = simd();
  for (size_t first = 0; first < points.rows; first += kPointsAtOnce) {
    const size_t end = std::min(points.rows, first + kPointsAtOnce);
    for (size_t v = 0; v < count; ++v) {
      for (size_t r = first; r < end; ++r) {
        products[r * count + v] =
            loops.dot(points.data + r * points.stride, vectors + v * points.width, points.width);
      }
    }
  }
}

RotatedVectors::RotatedVectors(const QuantizerView& quantizer, const float* vectors, size_t count)
    : originals_(vectors) {
  if (quantizer.shape().rotated == 0) return;
  const size_t size = quantizer.shape().padded();
  copy_.resize(count * size);
  dot_products(Points::packed(vectors, count, size), quantizer.rotation(), size, copy_.data());
}

}  // namespace gpuivfpq
