#include "assigner.cuh"

#include <algorithm>
#include <cfloat>

#include "pairwise_distance.cuh"

namespace gpuivfpq::gpu {
namespace {

constexpr uint32_t kSmallWidth = 32;
// With fewer points or vectors than these, tensor cores gain too little for their rounding. So the
// worker, which encodes a few rows at a time, keeps no copy of the centroids for them.
constexpr size_t kManyPoints = 65;
constexpr uint32_t kManyVectors = 512;
constexpr size_t kMaxDistances = size_t{16} << 20;

// Each block finds the first minimum in one row of distances[subspaces][rows][count].
__global__ void arg_min_kernel(const float* __restrict__ distances, size_t rows, uint32_t subspaces,
                               uint32_t count, uint32_t* __restrict__ labels) {
  __shared__ unsigned long long least;
  if (threadIdx.x == 0) least = ~0ULL;
  __syncthreads();
  const size_t line = blockIdx.x;
  unsigned long long best = ~0ULL;
#pragma unroll 4
  for (uint32_t v = threadIdx.x; v < count; v += blockDim.x) {
    best =
        min(best, static_cast<unsigned long long>(to_key(distances[line * count + v])) << 32 | v);
  }
  best = warp_min(best);
  if (threadIdx.x % kWarp == 0) atomicMin(&least, best);
  __syncthreads();
  if (threadIdx.x == 0)
    labels[line % rows * subspaces + line / rows] = static_cast<uint32_t>(least);
}

// Assigns points to the codewords of small subvectors, whose matrix of distances would be many
// times the size of the points. A block holds one subspace's vectors in shared memory, padded to
// kWidth, and each thread holds one point in registers.
template <uint32_t kWidth>
__global__ void assign_small_kernel(Points points, const float* __restrict__ vectors,
                                    uint32_t count, uint32_t* __restrict__ labels) {
  __shared__ __align__(16) float codewords[kCodewords][kWidth];
  const size_t subspace = blockIdx.y;
  for (uint32_t at = threadIdx.x; at < count * kWidth; at += kThreads) {
    const uint32_t v = at / kWidth;
    const uint32_t i = at % kWidth;
    codewords[v][i] = i < points.width ? vectors[(subspace * count + v) * points.width + i] : 0;
  }
  __syncthreads();

  const size_t row = global_thread_index();
  if (row >= points.rows) return;
  float point[kWidth];
#pragma unroll
  for (uint32_t i = 0; i < kWidth; ++i) {
    point[i] =
        i < points.width ? points.data[row * points.stride + subspace * points.width + i] : 0;
  }
  float least = FLT_MAX;
  uint32_t label = 0;
#pragma unroll 8
  for (uint32_t v = 0; v < count; ++v) {
    float sum = 0;
#pragma unroll
    for (uint32_t i = 0; i < kWidth; ++i) {
      sum = fmaf(point[i] - codewords[v][i], point[i] - codewords[v][i], sum);
    }
    if (sum < least) {
      least = sum;
      label = v;
    }
  }
  labels[row * points.subspaces + subspace] = label;
}

auto small_kernel_for(uint32_t width) {
  if (width <= 2) return assign_small_kernel<2>;
  if (width <= 4) return assign_small_kernel<4>;
  if (width <= 8) return assign_small_kernel<8>;
  return width <= 16 ? assign_small_kernel<16> : assign_small_kernel<kSmallWidth>;
}

}  // namespace

void Assigner::assign(const Points& points, uint32_t* labels) {
  if (points.width <= kSmallWidth && count_ <= kCodewords) {
    const dim3 grid(divide_up(points.rows, kThreads), points.subspaces);
    small_kernel_for(points.width)<<<grid, kThreads, 0, resources_.stream()>>>(points, vectors_,
                                                                               count_, labels);
    check_launch();
  } else if (points.subspaces == 1 && points.rows >= kManyPoints && count_ >= kManyVectors) {
    if (!tensor_) tensor_.emplace(resources_, Points::packed(vectors_, count_, points.width));
    tensor_->assign(points, labels);
  } else {
    assign_by_distances(points, labels);
  }
}

void Assigner::assign_by_distances(const Points& points, uint32_t* labels) {
  const cudaStream_t stream = resources_.stream();
  const size_t per_row = size_t{points.subspaces} * count_;
  const size_t step =
      std::clamp<size_t>(kMaxDistances / per_row, 1, std::min(points.rows, kMaxPairwisePoints));
  float* distances = distances_.reserve(step * per_row);
  const uint32_t threads = kWarp * std::clamp(count_ / 256, 1U, 32U);
  for (size_t first = 0; first < points.rows; first += step) {
    Points part = points;
    part.data += first * points.stride;
    part.rows = std::min(step, points.rows - first);
    squared_distances(stream, part, vectors_, count_, distances);
    arg_min_kernel<<<part.rows * points.subspaces, threads, 0, stream>>>(
        distances, part.rows, points.subspaces, count_, labels + first * points.subspaces);
    check_launch();
  }
}

}  // namespace gpuivfpq::gpu
