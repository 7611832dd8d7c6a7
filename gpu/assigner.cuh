// The norms of vectors, and the nearest of a set. All pointers are to device memory, and
// `vectors` are [groups][count][width].
#pragma once

#include "context.cuh"

namespace gpuivfpq::gpu {

// norms[v] = |vector v|²
void squared_norms(cudaStream_t stream, const float* vectors, size_t count, uint32_t width,
                   float* norms);

class Assigner {
 public:
  explicit Assigner(Context& context) : context_(context) {}

  // labels[r][g] = the vector of group g that is nearest to point r
  void assign(const Points& points, const float* vectors, uint32_t count, uint32_t* labels);

 private:
  Context& context_;
  DeviceArray<float> scores_{context_.stream()};
  DeviceArray<float> norms_{context_.stream()};
};

}  // namespace gpuivfpq::gpu
