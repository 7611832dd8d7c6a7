// Probe selection and lookup tables. Neither needs the other, so they share a launch.
#include <cuda_fp16.h>

#include "batch.cuh"
#include "block_select.cuh"

namespace gpuivfpq::gpu {
namespace {

constexpr uint32_t kWordsPerThread = 2;
constexpr uint32_t kBlocksPerPlane = kPlaneWords / kSelectThreads / kWordsPerThread;

__device__ void choose_probes(const Batch& batch, uint32_t query) {
  using Scan = cub::BlockScan<uint32_t, kSelectThreads, cub::BLOCK_SCAN_WARP_SCANS>;
  __shared__ BlockSelect selector;
  __shared__ typename Scan::TempStorage scan;

  const Task& task = batch.tasks[query];
  const float* coarse = batch.coarse + size_t{query} * batch.index.shape.lists;
  Probe* probes = batch.probes + task.first_probe;
  const uint32_t count = selector.select(
      batch.index.shape.lists, task.search.probes,
      [&](uint32_t list) { return to_key(coarse[list]); },
      [&](uint32_t place, uint32_t list, Key) { probes[place].list = list; });

  uint32_t carried = 0;
  for (uint32_t base = 0; base < count; base += kSelectThreads) {
    const uint32_t place = base + threadIdx.x;
    uint32_t end = place < count ? divide_up(batch.index.lists[probes[place].list].rows, kWarp) : 0;
    uint32_t total = 0;
    Scan(scan).InclusiveSum(end, end, total);
    if (place < count) probes[place].end = carried + end;
    carried += total;
    __syncthreads();
  }
}

// -2 × (a subvector of the query) · (a codeword), for one word of a tile's [code][32] plane.
__device__ float table_entry(const IndexView& index, const float* vector, uint32_t tile,
                             uint32_t word) {
  const uint32_t width = index.shape.width;
  const uint32_t subvector = tile * kWarp + word % kWarp;
  if (subvector >= index.shape.subvectors) return 0;
  const float* codeword =
      index.codewords + (size_t{tile} * kCodewords + word / kWarp) * width * kWarp + word % kWarp;
  float sum = 0;
#pragma unroll 4
  for (uint32_t i = 0; i < width; ++i) {
    sum = fmaf(vector[subvector * width + i], codeword[i * kWarp], sum);
  }
  return -2 * sum;
}

__device__ void fill_table(const Batch& batch, uint32_t query, uint32_t piece) {
  const IndexView& index = batch.index;
  const float* vector = batch.vectors + query * index.shape.padded();
  const float scale = batch.tasks[query].search.table_scale;
  const uint32_t plane = piece / kBlocksPerPlane;
  const size_t planes = plane_count(index.shape.subvectors, batch.precision);
  uint32_t* words = batch.tables + (query * planes + plane) * kPlaneWords;
#pragma unroll
  for (uint32_t step = 0; step < kWordsPerThread; ++step) {
    const uint32_t word =
        (piece % kBlocksPerPlane * kWordsPerThread + step) * kSelectThreads + threadIdx.x;
    if (batch.precision == Precision::kHalf) {
      reinterpret_cast<__half2*>(words)[word] =
          __floats2half2_rn(scale * table_entry(index, vector, 2 * plane, word),
                            scale * table_entry(index, vector, 2 * plane + 1, word));
    } else {
      words[word] = __float_as_uint(table_entry(index, vector, plane, word));
    }
  }
}

// blockIdx.x is the query. Its first block chooses the probes, and each other block fills a piece
// of its table, a thread to a word.
__global__ void __launch_bounds__(kSelectThreads) plan_kernel(Batch batch) {
  if (blockIdx.y == 0) {
    choose_probes(batch, blockIdx.x);
  } else {
    fill_table(batch, blockIdx.x, blockIdx.y - 1);
  }
}

}  // namespace

void plan_batch(cudaStream_t stream, const Batch& batch) {
  const uint32_t planes = plane_count(batch.index.shape.subvectors, batch.precision);
  plan_kernel<<<dim3(batch.size, 1 + planes * kBlocksPerPlane), kSelectThreads, 0, stream>>>(batch);
  check_launch();
}

}  // namespace gpuivfpq::gpu
