// The trained part of an index: list centroids, product-quantizer codebooks, and perhaps a
// rotation.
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
inline constexpr uint32_t kMaxLists = 500000;
inline constexpr uint32_t kMaxRotated = 2048;  // components

template <class Integer>
GPUIVFPQ_SHARED constexpr Integer divide_up(Integer value, uint32_t divisor) {
  return (value + divisor - 1) / divisor;
}

// Engines see only prepared vectors (model/space.h), which have padded() components.
//
// To an engine every code is a byte. With 4 bits, a subvector consists of two halves that have 16
// codewords each. Its 256 codewords are all combinations of those, with the first half's code in
// the low bits.
struct Shape {
  uint32_t lists = 0;
  uint32_t subvectors = 0;
  uint32_t width = 0;  // components in each subvector
  uint32_t bits = 8;
  uint32_t refined = 0;  // 1 if rows also have a fine code: see fine_code.h
  uint32_t rotated = 0;  // 1 if an engine first rotates each row and query: see rotation.h

  // Returns the shape for `codes` codes of `code_bits` bits. `codes` need not divide `dimensions`.
  static Shape of_codes(uint32_t dimensions, uint32_t codes, uint32_t code_bits) {
    const uint32_t per_byte = 8 / code_bits;
    const uint32_t bytes = divide_up(codes, per_byte);
    return {1, bytes, per_byte * divide_up(dimensions, bytes * per_byte), code_bits};
  }
  uint32_t codes() const { return subvectors * 8 / bits; }

  GPUIVFPQ_SHARED size_t padded() const { return size_t{subvectors} * width; }
  GPUIVFPQ_SHARED size_t fine_bytes() const { return refined * (sizeof(float) + padded()); }
  // Counts a row's codes and the fine code that follows them.
  GPUIVFPQ_SHARED size_t code_bytes() const { return subvectors + fine_bytes(); }
  size_t centroid_floats() const { return lists * padded(); }
  size_t codebook_floats() const { return kCodewords * padded(); }
  size_t rotation_floats() const { return rotated * padded() * padded(); }
  size_t floats() const { return centroid_floats() + codebook_floats() + rotation_floats(); }
};

class Quantizer {
 public:
  explicit Quantizer(const Shape& shape) : shape_(shape), values_(shape.floats()) {}

  const Shape& shape() const { return shape_; }
  // Gives up the last lists, or the rotation. Fewer lists leave only the centroids valid.
  void shrink(const Shape& shape) {
    shape_ = shape;
    values_.resize(shape.floats());
  }

  // [lists][padded]
  float* centroids() { return values_.data(); }
  const float* centroids() const { return values_.data(); }
  // [subvectors][kCodewords][width]
  float* codebooks() { return values_.data() + shape_.centroid_floats(); }
  const float* codebooks() const { return values_.data() + shape_.centroid_floats(); }
  // [padded][padded]
  float* rotation() { return codebooks() + shape_.codebook_floats(); }
  const float* rotation() const { return codebooks() + shape_.codebook_floats(); }

  const float* centroid(uint32_t list) const { return centroids() + list * shape_.padded(); }
  const float* codeword(uint32_t subvector, uint32_t code) const {
    return codebooks() + (size_t{subvector} * kCodewords + code) * shape_.width;
  }

  // Returns the stored form: the centroids, the codebooks, then the rotation.
  std::span<std::byte> bytes() { return std::as_writable_bytes(std::span(values_)); }
  size_t size_bytes() const { return values_.size() * sizeof(float); }

 private:
  Shape shape_;
  std::vector<float> values_;
};

}  // namespace gpuivfpq
