// A number for each pair of a point and a vector, summed in a fixed order, so that it does not
// depend on the other points. All pointers are to device memory: vectors are
// [groups][count][width], and results [groups][rows][count]. Rows whose width and stride are
// multiples of 4 must be aligned to 16 bytes.
#pragma once

#include "engine/engine.h"
#include "runtime.cuh"

namespace gpuivfpq::gpu {

// From the differences, which is accurate also where the two are close.
void squared_distances(cudaStream_t stream, const Points& points, const float* vectors,
                       uint32_t count, float* distances);

void dot_products(cudaStream_t stream, const Points& points, const float* vectors, uint32_t count,
                  float* products);

}  // namespace gpuivfpq::gpu
