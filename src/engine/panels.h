// Vectors packed into transposed panels, as in a BLAS matrix product, so that the CPU compares many
// of them with a point at once.
#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

namespace gpuivfpq {

class Panels {
 public:
  // The number of points to score in one call. It is enough to amortize reading the vectors.
  static constexpr size_t kBlockRows = 64;

  // vectors: [subspaces][count][width]
  Panels(const float* vectors, uint32_t subspaces, uint32_t count, uint32_t width);

  // These let the panels lie in the caller's memory. pack() fills floats() floats, which must be
  // zero beforehand, and over() reads them for as long as its result lives.
  static size_t floats(uint32_t subspaces, uint32_t count, uint32_t width);
  static void pack(const float* vectors, uint32_t subspaces, uint32_t count, uint32_t width,
                   float* packed);
  static Panels over(const float* packed, uint32_t subspaces, uint32_t count, uint32_t width);

  // Returns the length of a row of scores, which is `count` rounded up to whole panels.
  size_t stride() const { return padded_; }

  // scores[r][v] = |v|² - 2 p·v, which orders the subspace's vectors by distance from point r.
  void score(uint32_t subspace, const float* points, size_t stride, size_t rows,
             float* scores) const;
  // products[v] = -2 p·v
  void multiply(uint32_t subspace, const float* point, float* products) const;
  // labels[r] = the subspace's nearest vector to point r, for at most kBlockRows points.
  void nearest(uint32_t subspace, const float* points, size_t stride, size_t rows,
               uint32_t* labels) const;

 private:
  Panels(uint32_t subspaces, uint32_t count, uint32_t width);

  // The packed floats are -2 v, as [subspaces][padded / 32][width][32], and then |v|², as
  // [subspaces][padded].
  const float* packed() const { return borrowed_ != nullptr ? borrowed_ : owned_.data(); }
  size_t panels_offset(size_t subspace) const { return subspace * padded_ * width_; }
  size_t norms_offset(size_t subspace) const {
    return panels_offset(subspaces_) + subspace * padded_;
  }
  const float* panels(uint32_t subspace) const { return packed() + panels_offset(subspace); }
  const float* norms(uint32_t subspace) const { return packed() + norms_offset(subspace); }

  size_t subspaces_;
  size_t count_;
  size_t padded_;
  size_t width_;
  std::vector<float> owned_;
  const float* borrowed_ = nullptr;
};

}  // namespace gpuivfpq
