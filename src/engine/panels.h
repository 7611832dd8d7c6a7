// Groups of vectors, transposed so that the CPU compares many of them with a point at once.
#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

namespace gpuivfpq {

class Panels {
 public:
  // Points to score in one call: enough to pay for reading the vectors from memory.
  static constexpr size_t kBlockRows = 64;

  // vectors: [groups][count][width]
  Panels(const float* vectors, uint32_t groups, uint32_t count, uint32_t width);

  // The length of a row of scores: count, rounded up.
  size_t stride() const { return padded_; }
  size_t bytes() const { return (values_.size() + norms_.size()) * sizeof(float); }

  // scores[r][v] = |v|² - 2 p·v, which orders the group's vectors by distance from point r.
  void score(uint32_t group, const float* points, size_t stride, size_t rows, float* scores) const;
  // products[v] = -2 p·v
  void multiply(uint32_t group, const float* point, float* products) const;
  // labels[r] = the group's nearest vector to point r, for at most kBlockRows points.
  void nearest(uint32_t group, const float* points, size_t stride, size_t rows,
               uint32_t* labels) const;

 private:
  const float* panels(uint32_t group) const { return values_.data() + group * padded_ * width_; }

  size_t count_;
  size_t padded_;
  size_t width_;
  std::vector<float> values_;  // -2 v, as [groups][padded / 32][width][32]
  std::vector<float> norms_;   // |v|², as [groups][padded]
};

}  // namespace gpuivfpq
