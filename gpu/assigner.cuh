// Assigns points to their nearest vectors, by the kernel that suits their sizes. All pointers are
// to device memory.
#pragma once

#include <optional>

#include "tensor_assigner.cuh"

namespace gpuivfpq::gpu {

class Assigner {
 public:
  // vectors: [subspaces][count][width]. They must not change after the first assign().
  Assigner(GpuResources& resources, const float* vectors, uint32_t count)
      : resources_(resources), vectors_(vectors), count_(count) {}

  // labels[r][g] = the vector of subspace g that is nearest to point r
  void assign(const Points& points, uint32_t* labels);

 private:
  void assign_by_distances(const Points& points, uint32_t* labels);

  GpuResources& resources_;
  const float* vectors_;
  uint32_t count_;
  DeviceArray<float> distances_{resources_.stream()};
  std::optional<TensorAssigner> tensor_;
};

}  // namespace gpuivfpq::gpu
