// Selects probes and fills lookup tables. Neither needs the other, so they share a launch.
#include "batch.cuh"
#include "block_select.cuh"
#include "write_probes.cuh"

namespace gpuivfpq::gpu {
namespace {

// Each thread fills one subvector's table entries for this many queries and codes.
constexpr uint32_t kQueries = 4;
constexpr uint32_t kCodes = 4;
constexpr uint32_t kBlocksPerPlane = kCodewords * kWarp / kSelectThreads / kCodes;

// The bits of distances, which are never negative, serve as keys in the distances' own order.
__device__ float distance_of(Key bits) {
  return bits == kExcluded ? INFINITY : __uint_as_float(bits);
}

__device__ void select_query_probes(const Batch& batch, uint32_t query) {
  __shared__ BlockSelect selector;
  __shared__ Key farthest;
  Task& task = batch.tasks[query];
  const float* coarse = batch.coarse + size_t{query} * batch.index.shape.lists;
  Probe* probes = batch.probes + task.first_probe;
  const uint32_t first = task.query.lists.first;
  const uint32_t choices = min(task.query.lists.end, batch.index.shape.lists) - first;
  const auto* distances = reinterpret_cast<const Key*>(coarse + first);
  if (threadIdx.x == 0) farthest = 0;

  const BlockSelect::Smallest nearest = selector.smallest(distances, choices);
  CentroidDistances centroids{distance_of(nearest.of[0]), distance_of(nearest.of[2])};
  uint32_t wanted = task.query.probes;
  BlockSelect::Split reached{0, 0};
  if (task.query.further.most > wanted) {
    reached = selector.split_at(distances, choices,
                                __float_as_uint(fabsf(task.query.further.reach(centroids))));
    wanted = min(max(wanted, reached.count), task.query.further.most);
  }

  uint32_t* chosen = batch.probe_scratch + task.first_probe;
  const uint32_t count =
      selector.select(distances, choices, task.query.filter.empty() ? wanted : task.nearest_lists,
                      kExcluded, chosen);
  Key highest = 0;
  write_probes(task, probes, count, [&](uint32_t place, Probe& probe) {
    const uint32_t number = first + chosen[place];
    const DeviceList list = batch.index.lists[number];
    probe = {list.groups, list.rows, number, 0, 0, coarse[number], 0};
    highest = max(highest, __float_as_uint(probe.coarse));
    return true;
  });
  highest = ~warp_min(~highest);
  if (threadIdx.x % kWarp == 0) atomicMax(&farthest, highest);
  __syncthreads();
  if (threadIdx.x == 0) {
    if (count < choices)
      centroids.unprobed = distance_of(max(farthest, count >= reached.count ? reached.next : 0));
    task.wanted_probes = wanted;
    task.centroids = centroids;
  }
}

// Each block handles one query.
__global__ void refresh_probes_kernel(Batch batch) {
  const Task& task = batch.tasks[blockIdx.x];
  if (task.piece_begin(batch.piece) == task.groups) return;
  Probe* probes = batch.probes + task.first_probe;
  const uint32_t first = find_probe(probes, task.probe_count, task.piece_begin(batch.piece));
  const uint32_t last = find_probe(probes, task.probe_count, task.piece_end(batch.piece) - 1);
  for (uint32_t place = first + threadIdx.x; place <= last; place += blockDim.x) {
    probes[place].groups = batch.index.lists[probes[place].list].groups;
  }
}

struct Products {
  float of[kQueries][kCodes];
};

// Returns the dot products of this lane's subvector in `tile` with its codewords, for kQueries
// queries from `query` on and kCodes codes from `code` on.
__device__ Products multiply(const Batch& batch, uint32_t query, uint32_t tile, uint32_t code) {
  const Shape& shape = batch.index.shape;
  const uint32_t lane = threadIdx.x % kWarp;
  const uint32_t subvector = tile * kWarp + lane;
  Products products{};
  if (subvector >= shape.subvectors) return products;
  const float* codewords =
      batch.index.codewords + (size_t{tile} * kCodewords + code) * shape.width * kWarp + lane;
#pragma unroll 2
  for (uint32_t i = 0; i < shape.width; ++i) {
#pragma unroll
    for (uint32_t q = 0; q < kQueries; ++q) {
      const float component =
          __ldg(batch.vectors + min(query + q, batch.size - 1) * shape.padded() +
                subvector * shape.width + i);
#pragma unroll
      for (uint32_t c = 0; c < kCodes; ++c) {
        float& sum = products.of[q][c];
        sum = fmaf(component, __ldg(codewords + (c * shape.width + i) * kWarp), sum);
      }
    }
  }
  return products;
}

// Rounds two table entries to the 16-bit integers of one word.
__device__ uint32_t pack_halves(float low, float high) {
  return __byte_perm(__float2int_rn(low), __float2int_rn(high), 0x5410);
}

__device__ void fill_table_piece(const Batch& batch, uint32_t piece) {
  const uint32_t planes = plane_count(batch.index.shape.subvectors, batch.precision);
  const uint32_t code = (piece % kBlocksPerPlane * kSelectThreads + threadIdx.x) / kWarp * kCodes;
  const uint32_t plane = piece / kBlocksPerPlane % planes;
  const uint32_t query = piece / kBlocksPerPlane / planes * kQueries;
  const bool half = batch.precision == Precision::kHalf;
  const Products low = multiply(batch, query, half ? 2 * plane : plane, code);
  const Products high = half ? multiply(batch, query, 2 * plane + 1, code) : Products{};
#pragma unroll
  for (uint32_t q = 0; q < kQueries; ++q) {
    if (query + q >= batch.size) return;
    const float scale = -2 * batch.tasks[query + q].query.table_scale;
    uint32_t* words =
        batch.tables + (size_t{query + q} * planes + plane) * kPlaneWords + threadIdx.x % kWarp;
#pragma unroll
    for (uint32_t c = 0; c < kCodes; ++c) {
      const uint32_t word = half ? pack_halves(scale * low.of[q][c], scale * high.of[q][c])
                                 : __float_as_uint(-2 * low.of[q][c]);
      words[(code + c) * kWarp] = word;
      if (code + c == 0) words[kCodewords * kWarp] = word;
    }
  }
}

// The first blocks each choose one query's probes. The others each fill a piece of a plane. This
// kernel uses every register that it may have: even one more parameter makes it spill.
__global__ void __launch_bounds__(kSelectThreads, 2) probes_and_tables_kernel(Batch batch) {
  if (blockIdx.x < batch.size) {
    select_query_probes(batch, blockIdx.x);
  } else {
    fill_table_piece(batch, blockIdx.x - batch.size);
  }
}

__global__ void __launch_bounds__(kSelectThreads) tables_kernel(Batch batch) {
  fill_table_piece(batch, blockIdx.x);
}

uint32_t table_pieces(const Batch& batch) {
  return divide_up(batch.size, kQueries) * kBlocksPerPlane *
         plane_count(batch.index.shape.subvectors, batch.precision);
}

}  // namespace

void select_probes_and_fill_tables(cudaStream_t stream, const Batch& batch) {
  probes_and_tables_kernel<<<batch.size + table_pieces(batch), kSelectThreads, 0, stream>>>(batch);
  check_launch();
}

void select_probes(cudaStream_t stream, const Batch& batch) {
  probes_and_tables_kernel<<<batch.size, kSelectThreads, 0, stream>>>(batch);
  check_launch();
}

void fill_tables(cudaStream_t stream, const Batch& batch) {
  tables_kernel<<<table_pieces(batch), kSelectThreads, 0, stream>>>(batch);
  check_launch();
}

void refresh_probes(cudaStream_t stream, const Batch& batch) {
  refresh_probes_kernel<<<batch.size, kSelectThreads, 0, stream>>>(batch);
  check_launch();
}

}  // namespace gpuivfpq::gpu
