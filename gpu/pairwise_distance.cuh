// Distances and dot products between every point and every vector. Each is summed in a fixed order,
// so it does not depend on the other points. All pointers are to device memory: vectors are
// [subspaces][count][width], and results [subspaces][rows][count]. Rows whose width and stride are
// multiples of 4 must be aligned to 16 bytes.
#pragma once

#include "engine/engine.h"
#include "runtime.cuh"

namespace gpuivfpq::gpu {

// Upper bound on the points in one call, which a grid has room for.
inline constexpr size_t kMaxPairwisePoints = 128 << 10;

// Sums squared differences, which stays accurate when a point is close to a vector.
void squared_distances(cudaStream_t stream, const Points& points, const float* vectors,
                       uint32_t count, float* distances);

void dot_products(cudaStream_t stream, const Points& points, const float* vectors, uint32_t count,
                  float* products);

}  // namespace gpuivfpq::gpu
