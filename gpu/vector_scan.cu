// The vector scan, which computes keys from cached vectors. It goes list by list, so that a batch
// reads each vector once, however many of its queries probe the list.
#include <algorithm>

#include "batch.cuh"
#include "half_precision.cuh"
#include "vector_layout.cuh"

namespace gpuivfpq::gpu {
namespace {

constexpr uint32_t kScanWarps = 4;
constexpr uint32_t kTileQueries = 8;  // the columns of one mma instruction
constexpr uint32_t kMostTiles = 8;
constexpr uint32_t kPassQueries = kMostTiles * kTileQueries;
constexpr uint32_t kLaneRows = 4;
constexpr uint32_t kNotVisited = UINT32_MAX;

// Each block enters one query in the lists that it probes in this piece. For the first piece, one
// warp first shares out the keys, and another rounds the query.
__global__ void plan_visits_kernel(Batch batch, size_t room) {
  const uint32_t query = blockIdx.x;
  Task& task = batch.tasks[query];
  const IndexView& index = batch.index;
  if (batch.piece == 0 && threadIdx.x / kWarp == 0) share_keys(batch, query, room);
  if (batch.piece == 0 && threadIdx.x / kWarp == 1) {
    uint4* halves =
        batch.half_queries + size_t{query} * index.vector_format.slices * kRowSliceItems;
    const RoundedVector rounded =
        round_to_half(batch.unrotated + query * index.shape.padded(), index.shape,
                      index.vector_format, [&](uint32_t item, uint4 bits) { halves[item] = bits; });
    if (threadIdx.x % kWarp == 0) {
      task.half_norm = rounded.norm;
      task.half_error = rounded.error;
    }
  }
  __syncthreads();

  const uint32_t piece_begin = task.piece_begin(batch.piece);
  const uint32_t piece_end = task.piece_end(batch.piece);
  for (uint32_t place = threadIdx.x; place < task.probe_count; place += blockDim.x) {
    const Probe probe = batch.probes[task.first_probe + place];
    const uint32_t begin = max(probe.begin, piece_begin);
    const uint32_t end = min(probe.end, piece_end);
    if (begin >= end) continue;
    const uint32_t number = atomicAdd(&batch.visit_counts[probe.list], 1);
    batch.visits[size_t{probe.list} * batch.size + number] = {
        query, begin - probe.begin, end - probe.begin,
        static_cast<uint32_t>(task.first_group) + begin - piece_begin};
  }
}

// What a warp needs of one query to turn its products with one group into keys.
struct alignas(16) Column {
  uint32_t query : 31;
  uint32_t has_code_keys : 1;  // whether the list scan has left keys for the group
  uint32_t key_group;          // the group's place in Batch::minima, or kNotVisited
  float norm;
  float error;
  float shrink;
  float slope;
  float ceiling;
  Key limit;
};

__device__ Column make_column(const Batch& batch, const ListVisit& visit, uint32_t group) {
  const Task& task = batch.tasks[visit.query];
  const bool visits = group >= visit.begin && group < visit.end;
  const uint32_t key_group = visits ? visit.key_group + group - visit.begin : kNotVisited;
  const Scoring& scoring = task.query.scoring;
  return {
      visit.query,
      visits && batch.source == KeySource::kVectorsAndCodes && batch.minima[key_group] != kExcluded,
      key_group,
      task.half_norm,
      task.half_error,
      scoring.shrink,
      scoring.slope,
      scoring.ceiling,
      task.query.limit};
}

struct Group {
  const GroupHead* codes;
  VectorHead* vectors;  // null if the group has no room for any
};

// Element [half][tile][2 × i + j] is the product of the lane's row 2 × half + i with its column j
// of that tile. A lane's rows are 4 × (lane / 4) and the next three.
template <uint32_t kTiles>
using Products = float[2][kTiles][4];

template <uint32_t kTiles>
__device__ void multiply(const Batch& batch, VectorHead& head, const Column* columns,
                         Products<kTiles>& products) {
  const uint32_t lane = threadIdx.x % kWarp;
  const uint32_t slices = batch.index.vector_format.slices;
  uint32_t offsets[kTiles];
#pragma unroll
  for (uint32_t tile = 0; tile < kTiles; ++tile) {
    offsets[tile] =
        columns[tile * kTileQueries + lane / 4].query * slices * kRowSliceItems + lane % 4;
  }
  const uint4* source = head.halves() + lane;
  uint4 next[kLaneRows];
  const auto load_rows = [&](uint32_t slice) {
#pragma unroll
    for (uint32_t r = 0; r < kLaneRows; ++r) {
      next[r] = __ldcg(source + slice * kGroupSliceItems + r * kWarp);
    }
  };
  load_rows(0);
  for (uint32_t slice = 0; slice < slices; ++slice) {
    const uint4 rows[kLaneRows] = {next[0], next[1], next[2], next[3]};
    if (slice + 1 < slices) load_rows(slice + 1);
      // Rows and queries hand over their components in the same order, so any order will do.
#pragma unroll
    for (uint32_t tile = 0; tile < kTiles; ++tile) {
      const uint4 query = __ldg(batch.half_queries + offsets[tile] + slice * kRowSliceItems);
#pragma unroll
      for (uint32_t half = 0; half < 2; ++half) {
        const uint4& upper = rows[2 * half];
        const uint4& lower = rows[2 * half + 1];
        multiply_add(products[half][tile], {upper.x, lower.x, upper.y, lower.y}, query.x, query.y);
        multiply_add(products[half][tile], {upper.z, lower.z, upper.w, lower.w}, query.z, query.w);
      }
    }
  }
}

// Returns a bit for each of the lane's rows that passes the query's filter.
__device__ __noinline__ uint32_t passing_rows(const Task& task, Shape shape,
                                              const GroupHead* head) {
  uint32_t passing = 0;
  for (uint32_t r = 0; r < kLaneRows; ++r) {
    const uint32_t row = threadIdx.x % kWarp / 4 * kLaneRows + r;
    passing |= uint32_t{passes(task.query.filter, shape, head, row)} << r;
  }
  return passing;
}

struct alignas(16) LaneFloats {
  float of[kLaneRows];

  __device__ static LaneFloats load(const float* of_group) {
    return reinterpret_cast<const LaneFloats*>(of_group)[threadIdx.x % kWarp / 4];
  }
};

struct alignas(16) LaneKeys {
  Key of[kLaneRows];
};

template <uint32_t kTiles, bool kFiltered>
__device__ void score_group(const Batch& batch, const Group& group, const Column* columns) {
  const uint32_t lane = threadIdx.x % kWarp;
  Products<kTiles> products = {};
  if (group.vectors != nullptr) multiply<kTiles>(batch, *group.vectors, columns, products);
  const LaneFloats norms = group.vectors ? LaneFloats::load(group.vectors->norms) : LaneFloats{};
  const LaneFloats errors = group.vectors ? LaneFloats::load(group.vectors->errors) : LaneFloats{};
  const LaneFloats original_norms = LaneFloats::load(group.codes->original_norms);

#pragma unroll
  for (uint32_t own = 0; own < 2 * kTiles; ++own) {
    const Column column = columns[own / 2 * kTileQueries + lane % 4 * 2 + own % 2];
    const Scoring scoring{
        .shrink = column.shrink, .slope = column.slope, .ceiling = column.ceiling};
    const bool visits = column.key_group != kNotVisited;
    LaneKeys* stored = reinterpret_cast<LaneKeys*>(batch.keys) +
                       size_t{visits ? column.key_group : 0} * (kWarp / kLaneRows) + lane / 4;
    LaneKeys keys = {kExcluded, kExcluded, kExcluded, kExcluded};
    if (column.has_code_keys) keys = *stored;
    uint32_t passing = UINT32_MAX;
    if constexpr (kFiltered) {
      if (visits) passing = passing_rows(batch.tasks[column.query], batch.index.shape, group.codes);
    }
    Key least = kExcluded;
#pragma unroll
    for (uint32_t r = 0; r < kLaneRows; ++r) {
      const float squared = squared_by_product(scoring, column.norm + norms.of[r],
                                               products[r / 2][own / 2][r % 2 * 2 + own % 2]);
      const Key key =
          vector_key(scoring, squared, column.error + errors.of[r], original_norms.of[r]);
      if (errors.of[r] > 0 && key <= column.limit && (passing >> r & 1) != 0) keys.of[r] = key;
      least = min(least, keys.of[r]);
    }
#pragma unroll
    for (uint32_t step = 4; step < kWarp; step *= 2) {
      least = min(least, __shfl_xor_sync(kAllLanes, least, step));
    }
    if (visits && least != kExcluded) *stored = keys;
    if (visits && lane < 4) batch.minima[column.key_group] = least;
  }
}

// `splits` blocks share each list. A warp takes one group at a time, and multiplies it with up to
// kPassQueries of the list's queries in each pass. Rows that are not cached keep the keys that the
// list scan gave them. A group without keys gets kExcluded as its minimum.
template <bool kFiltered>
__global__ void __launch_bounds__(kScanWarps* kWarp, 3)
    vector_scan_kernel(const __grid_constant__ Batch batch, uint32_t splits) {
  __shared__ Column of_warps[kScanWarps][kPassQueries];
  Column* columns = of_warps[threadIdx.x / kWarp];
  const uint32_t number = blockIdx.x / splits;
  const uint32_t visit_count = batch.visit_counts[number];
  const ListVisit* visits = batch.visits + size_t{number} * batch.size;
  const DeviceList list = batch.index.lists[number];

  for (uint32_t at = blockIdx.x % splits * kScanWarps + threadIdx.x / kWarp; at * kWarp < list.rows;
       at += splits * kScanWarps) {
    const Group group{
        reinterpret_cast<const GroupHead*>(list.groups + size_t{at} * batch.index.group_bytes),
        vector_head(list, batch.index.vector_format, at)};
    for (uint32_t first = 0; first < visit_count; first += kPassQueries) {
      const uint32_t count = min(kPassQueries, visit_count - first);
      bool visited = false;
      __syncwarp();
      for (uint32_t place = threadIdx.x % kWarp; place < kPassQueries; place += kWarp) {
        columns[place] = place < count ? make_column(batch, visits[first + place], at)
                                       : Column{.key_group = kNotVisited};
        visited = visited || columns[place].key_group != kNotVisited;
      }
      __syncwarp();
      if (!__any_sync(kAllLanes, visited)) continue;
      if (count <= kPassQueries / 4) {
        score_group<kMostTiles / 4, kFiltered>(batch, group, columns);
      } else if (count <= kPassQueries / 2) {
        score_group<kMostTiles / 2, kFiltered>(batch, group, columns);
      } else {
        score_group<kMostTiles, kFiltered>(batch, group, columns);
      }
    }
  }
}

}  // namespace

void plan_visits(cudaStream_t stream, const Batch& batch, size_t room) {
  check(cudaMemsetAsync(batch.visit_counts, 0, batch.index.shape.lists * sizeof(uint32_t), stream));
  plan_visits_kernel<<<batch.size, kThreads, 0, stream>>>(batch, room);
  check_launch();
}

void scan_vectors(const Stream& stream, const Batch& batch, bool filtered, size_t groups) {
  // Most warps then get one group at most, so that other kernels soon get their turn.
  const uint32_t lists = batch.index.shape.lists;
  const auto splits = static_cast<uint32_t>(2 * groups / lists / kScanWarps + 1);
  launch_scan(stream, filtered ? vector_scan_kernel<true> : vector_scan_kernel<false>,
              lists * splits, kScanWarps * kWarp, 0, batch, splits);
}

}  // namespace gpuivfpq::gpu
