// Assigns many points to many centroids on tensor cores. Both are rounded to half precision, so a
// point gets the centroid that is nearest to within about a thousandth of their norms. All pointers
// are to device memory.
#pragma once

#include "resources.cuh"

namespace gpuivfpq::gpu {

class TensorAssigner {
 public:
  // Keeps a rounded copy of the centroids.
  TensorAssigner(GpuResources& resources, const Points& centroids);

  // labels: [rows]
  void assign(const Points& points, uint32_t* labels);

 private:
  GpuResources& resources_;
  uint32_t centroid_tiles_;
  uint32_t slices_;
  DeviceArray<uint4> centroids_{resources_.stream()};
  DeviceArray<float> offsets_{resources_.stream()};  // -|centroid|² / 2
  DeviceArray<uint4> points_{resources_.stream()};
  DeviceArray<unsigned long long> best_{resources_.stream()};
};

}  // namespace gpuivfpq::gpu
