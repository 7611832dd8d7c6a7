#include "pairwise_distance.cuh"

#include <algorithm>

namespace gpuivfpq::gpu {
namespace {

enum class Measure { kDistance, kProduct };

// A team of lanes shares out the components of a tile of pairs, and then adds up its lanes' sums.
// For short vectors that adding would outweigh the rest, so their teams are smaller. The size goes
// by the width alone, and so a pair is summed in one order whatever the tiling.
constexpr uint32_t kSmallTeam = 8;
constexpr uint32_t kMostWidthOfSmallTeam = 256;

// The numbers of points and vectors that one team handles, and the numbers of warps that a block
// has along each of those two axes. The teams of a warp take different vectors.
template <uint32_t kPointCount, uint32_t kVectorCount, uint32_t kDown, uint32_t kAcross>
struct Tiling {
  static constexpr uint32_t kPoints = kPointCount;
  static constexpr uint32_t kVectors = kVectorCount;
  static constexpr uint32_t kPointWarps = kDown;
  static constexpr uint32_t kVectorWarps = kAcross;
  static constexpr uint32_t kThreads = kDown * kAcross * kWarp;
};
// Small tiles spread a little work over the whole card. The others read less memory, and are named
// for the points that a block takes.
using SmallTiles = Tiling<4, 1, 1, 8>;
using TilesOf4 = Tiling<4, 8, 1, 4>;
using TilesOf8 = Tiling<8, 8, 1, 4>;
using TilesOf16 = Tiling<8, 8, 2, 4>;
constexpr size_t kManyPairs = 64 << 10;

// Reduces each of kCount sums across a team of 2 × kStep lanes, in the same order as warp_sum. At
// every step a lane passes half of its sums to its partner. The totals end up dealt out evenly and
// in order among the lanes.
template <uint32_t kCount, uint32_t kStep>
__device__ void scatter_sums(float* sums, uint32_t lane) {
  const bool upper = (lane & kStep) != 0;
#pragma unroll
  for (uint32_t i = 0; i < kCount / 2; ++i) {
    const float low = sums[i];
    const float high = sums[i + kCount / 2];
    sums[i] = (upper ? high : low) + __shfl_xor_sync(kAllLanes, upper ? low : high, kStep);
  }
  if constexpr (kStep > 1) scatter_sums<kCount / 2, kStep / 2>(sums, lane);
}

// Adjacent components that a lane loads in one instruction.
template <uint32_t kCount>
struct alignas(kCount * sizeof(float)) Components {
  float of[kCount];
};

// Each team computes one tile of (point, vector) pairs, and its lanes take runs of kRun components
// in turn. blockIdx.x picks the points, so that the blocks which read the same vectors run
// together. blockIdx.y picks the vectors, and blockIdx.z the subspace.
template <Measure kMeasure, class Tiles, uint32_t kTeam, uint32_t kRun>
__global__ void __launch_bounds__(Tiles::kThreads, 512 / Tiles::kThreads)
    pairwise_kernel(Points points, const float* __restrict__ vectors, uint32_t count,
                    float* __restrict__ results) {
  constexpr uint32_t kPairs = Tiles::kPoints * Tiles::kVectors;
  const uint32_t warp = threadIdx.x / kWarp;
  const uint32_t lane = threadIdx.x % kTeam;
  const size_t subspace = blockIdx.z;
  const uint32_t first_vector = (blockIdx.y * Tiles::kVectorWarps + warp % Tiles::kVectorWarps) *
                                Tiles::kVectors * (kWarp / kTeam);
  const uint32_t first_point =
      (blockIdx.x * Tiles::kPointWarps + warp / Tiles::kVectorWarps) * Tiles::kPoints;
  if (first_vector >= count || first_point >= points.rows) return;
  // These three count from the warp's first.
  const uint32_t team_vector = threadIdx.x % kWarp / kTeam * Tiles::kVectors;
  const uint32_t last_vector = count - 1 - first_vector;
  const uint32_t last_point = points.rows - 1 - first_point;
  const uint32_t stride = points.stride;
  const float* vector = vectors + (subspace * count + first_vector) * points.width;
  const float* point = points.data + first_point * points.stride + subspace * points.width;

  float sums[kPairs] = {};  // [vector][point]
#pragma unroll(kPairs < kWarp ? 6 : 1)
  for (uint32_t i = lane * kRun; i < points.width; i += kTeam * kRun) {
    using Run = Components<kRun>;
    Run lefts[Tiles::kPoints];
#pragma unroll
    for (uint32_t p = 0; p < Tiles::kPoints; ++p) {
      lefts[p] = *reinterpret_cast<const Run*>(point + (min(p, last_point) * stride + i));
    }
#pragma unroll
    for (uint32_t v = 0; v < Tiles::kVectors; ++v) {
      const Run rights = *reinterpret_cast<const Run*>(
          vector + (min(team_vector + v, last_vector) * points.width + i));
#pragma unroll
      for (uint32_t at = 0; at < Tiles::kPoints * kRun; ++at) {
        const float left = lefts[at / kRun].of[at % kRun];
        const float right = rights.of[at % kRun];
        float& sum = sums[v * Tiles::kPoints + at / kRun];
        sum = kMeasure == Measure::kProduct ? fmaf(left, right, sum)
                                            : fmaf(left - right, left - right, sum);
      }
    }
  }

  const auto store = [&](uint32_t pair, float sum) {
    const uint32_t p = pair % Tiles::kPoints;
    const uint32_t v = team_vector + pair / Tiles::kPoints;
    if (p > last_point || v > last_vector) return;
    results[(subspace * points.rows + first_point + p) * count + first_vector + v] = sum;
  };
  if constexpr (kPairs < kWarp) {
#pragma unroll
    for (uint32_t pair = 0; pair < kPairs; ++pair) {
      const float sum = warp_sum<kTeam>(sums[pair]);
      if (lane == 0) store(pair, sum);
    }
  } else {
    scatter_sums<kPairs, kTeam / 2>(sums, lane);
#pragma unroll
    for (uint32_t i = 0; i < kPairs / kTeam; ++i) store(lane * (kPairs / kTeam) + i, sums[i]);
  }
}

template <Measure kMeasure, class Tiles, uint32_t kTeam>
void launch(cudaStream_t stream, const Points& points, const float* vectors, uint32_t count,
            float* results) {
  const dim3 grid(divide_up(points.rows, Tiles::kPoints * Tiles::kPointWarps),
                  divide_up(count, Tiles::kVectors * (kWarp / kTeam) * Tiles::kVectorWarps),
                  points.subspaces);
  const bool aligned = points.width % 4 == 0 && points.stride % 4 == 0;
  const auto kernel = aligned ? pairwise_kernel<kMeasure, Tiles, kTeam, 4>
                              : pairwise_kernel<kMeasure, Tiles, kTeam, 1>;
  kernel<<<grid, Tiles::kThreads, 0, stream>>>(points, vectors, count, results);
  check_launch();
}

template <Measure kMeasure, uint32_t kTeam>
auto launcher_for(size_t points, uint32_t count) {
  if (std::max<size_t>(points, 4) * count < kManyPairs) return launch<kMeasure, SmallTiles, kTeam>;
  if (points <= 4) return launch<kMeasure, TilesOf4, kTeam>;
  return points <= 8 ? launch<kMeasure, TilesOf8, kTeam> : launch<kMeasure, TilesOf16, kTeam>;
}

template <Measure kMeasure>
void pairwise(cudaStream_t stream, const Points& points, const float* vectors, uint32_t count,
              float* results) {
  const auto chosen = points.width <= kMostWidthOfSmallTeam
                          ? launcher_for<kMeasure, kSmallTeam>(points.rows, count)
                          : launcher_for<kMeasure, kWarp>(points.rows, count);
  chosen(stream, points, vectors, count, results);
}

}  // namespace

void squared_distances(cudaStream_t stream, const Points& points, const float* vectors,
                       uint32_t count, float* distances) {
  pairwise<Measure::kDistance>(stream, points, vectors, count, distances);
}

void dot_products(cudaStream_t stream, const Points& points, const float* vectors, uint32_t count,
                  float* products) {
  pairwise<Measure::kProduct>(stream, points, vectors, count, products);
}

}  // namespace gpuivfpq::gpu
