// The trained part of an index: list centroids and product-quantizer codebooks.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#ifdef __CUDACC__
#define GPUIVFPQ_SHARED __host__ __device__
#else
#define GPUIVFPQ_SHARED
#endif

namespace gpuivfpq {

inline constexpr uint32_t kCodewords = 256;
inline constexpr uint32_t kMaxDimensions = 16000;
inline constexpr uint32_t kMaxSubvectors = 4096;
inline constexpr uint32_t kMaxLists = 100000;

template <class Integer>
GPUIVFPQ_SHARED constexpr Integer divide_up(Integer value, uint32_t divisor) {
  return (value + divisor - 1) / divisor;
}

// Engines see only prepared vectors (model/space.h), which have padded() components.
struct Shape {
  uint32_t lists = 0;
  uint32_t subvectors = 0;
  uint32_t width = 0;  // components per subvector

  GPUIVFPQ_SHARED size_t padded() const { return size_t{subvectors} * width; }
  size_t centroid_floats() const { return lists * padded(); }
  size_t codebook_floats() const { return kCodewords * padded(); }
  size_t floats() const { return centroid_floats() + codebook_floats(); }
};

class Quantizer {
 public:
  explicit Quantizer(const Shape& shape) : shape_(shape), values_(shape.floats()) {}

  const Shape& shape() const { return shape_; }

  // [lists][padded]
  float* centroids() { return values_.data(); }
  const float* centroids() const { return values_.data(); }
  // [subvectors][kCodewords][width]
  float* codebooks() { return values_.data() + shape_.centroid_floats(); }
  const float* codebooks() const { return values_.data() + shape_.centroid_floats(); }

  const float* centroid(uint32_t list) const { return centroids() + list * shape_.padded(); }
  const float* codeword(uint32_t subvector, uint32_t code) const {
    return codebooks() + (size_t{subvector} * kCodewords + code) * shape_.width;
  }

  // The stored form: centroids, then codebooks.
  std::span<std::byte> bytes() { return std::as_writable_bytes(std::span(values_)); }
  size_t size_bytes() const { return values_.size() * sizeof(float); }

 private:
  Shape shape_;
  std::vector<float> values_;
};

}  // namespace gpuivfpq
