// Finds the one nearest centroid to a row. A copy of the centroids at four bits a component rules
// out all but a few, and is small enough to stay in a core's own cache from one row to the next.
#pragma once

#include <cstdint>
#include <optional>

#include "engine/quantizer_view.h"

namespace gpuivfpq {

class NibbleCentroids {
 public:
  // The copy lies in the caller's memory. pack() fills bytes() bytes, which must be zero
  // beforehand. There are none if the copy would not pay, or this processor cannot use it.
  static size_t bytes(const Shape& shape);
  static void pack(const QuantizerView& quantizer, std::byte* packed);
  // What the arguments read must outlive this object. `packed` may be null.
  NibbleCentroids(const QuantizerView& quantizer, const std::byte* packed)
      : quantizer_(quantizer), packed_(bytes(quantizer.shape()) > 0 ? packed : nullptr) {}

  // Returns nothing if there is no copy, or if it is too coarse to rule out most centroids.
  std::optional<uint32_t> nearest(const float* vector) const;

 private:
  std::vector<float> lower_bounds(const float* vector) const;

  QuantizerView quantizer_;
  const std::byte* packed_;
};

}  // namespace gpuivfpq
