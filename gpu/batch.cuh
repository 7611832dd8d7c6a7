// The stages of a batch of searches, and the device arrays that pass between them.
#pragma once

#include "layout.cuh"
#include "resources.cuh"

namespace gpuivfpq::gpu {

// One query, and the offsets of its parts of the arrays in Batch.
struct Task {
  // Its filter and its values have device addresses, and its vector is in Batch::vectors.
  EngineQuery query;
  size_t first_probe;
  size_t first_group;
  size_t first_result;
  uint32_t nearest_lists;  // the most to select: query.most_probes(), or more under a filter
  uint32_t piece_groups;   // how many groups its part of Batch::keys has room for
  // The kernels set these.
  uint32_t wanted_probes;  // the lists that it probes whatever passes its filter
  CentroidDistances centroids;
  uint32_t probe_count;
  uint32_t groups;        // in all of its probes
  uint32_t found;         // candidates in Batch::selected
  bool needs_more_lists;  // too few rows of the nearest lists passed the filter
  ProbeCounts counts;
  float half_norm;  // these two are of the query in half precision: see RoundedVector
  float half_error;
  uint32_t reranked_blocks;
  uint32_t window_begin;  // see Batch::in_windows
  uint32_t window_end;

  // The groups of a piece are numbered from piece_begin() to before piece_end().
  __device__ uint32_t piece_begin(uint32_t piece) const {
    return min(size_t{piece} * piece_groups, size_t{groups});
  }
  __device__ uint32_t piece_end(uint32_t piece) const { return piece_begin(piece + 1); }
  __device__ bool ends_with(uint32_t piece) const {
    return piece_end(piece) == groups && (piece == 0 || piece_begin(piece) < groups);
  }
};

// One probed list. A query's probes are in the order of their list numbers, and their groups are
// numbered consecutively from 0 across all of them.
struct alignas(16) Probe {
  const std::byte* groups;
  uint32_t rows;
  uint32_t list;
  uint32_t begin;  // the number of its first group
  uint32_t end;
  float coarse;
  uint32_t passing;  // rows that pass the filter

  __device__ const GroupHead* head(const IndexView& index, uint32_t group) const {
    return reinterpret_cast<const GroupHead*>(groups + size_t{group - begin} * index.group_bytes);
  }
};

// Says that a query's piece has the groups of a list from `begin` to before `end`.
struct alignas(16) ListVisit {
  uint32_t query;
  uint32_t begin;
  uint32_t end;
  uint32_t key_group;  // the place of the first in Batch::minima
};

// What the host learns of one query, besides its candidates.
struct QuerySummary {
  uint32_t found;  // the number of candidates
  bool needs_more_lists;
  bool has_more_pieces;
  ProbeCounts counts;
};

// Each result has room for the keys of one group, and for one key of an earlier piece.
inline constexpr size_t kFinalistsPerResult = kWarp + 1;

struct Batch {
  IndexView index;
  uint32_t size;
  uint32_t piece;
  Precision precision;
  // If set, selection leaves its rows in `selected` for a later stage, padded with kExcluded.
  bool keep_on_device;
  bool has_prefilter;  // see EngineQuery::has_prefilter; cached rows count as ruled out too
  // If set, the list scan covers only each task's groups from window_begin to before window_end.
  bool in_windows;
  KeySource source;
  Task* tasks;              // [size]
  const float* vectors;     // [size][padded]
  const float* unrotated;   // the same, before any rotation
  float* coarse;            // [size][lists]: squared distances to the centroids
  uint32_t* tables;         // [size][plane][code][32]
  Probe* probes;            // per query: [nearest_lists]
  uint32_t* probe_scratch;  // per query: [nearest_lists], aligned to 16 bytes
  uint32_t* passing;        // the same
  Key* keys;                // per query: [piece_groups][32]
  Key* minima;              // per query: [piece_groups]
  uint32_t* best_indexes;   // per query: the best groups [count], then the best rows [count]
  Key* finalists;           // per query: [count][kFinalistsPerResult]
  Candidate* selected;      // per query: [count]; the best of all pieces so far
  Candidate* earlier;  // per query: [count]; a copy of those, while a further piece is merged in
  Candidate* results;  // per query: [count]; host memory
  QuerySummary* summaries;  // [size]; host memory
  // Only a vector scan has these.
  uint4* half_queries;     // [size][slices][32 components]
  uint32_t* visit_counts;  // [lists]
  ListVisit* visits;       // [lists][size]
};

// Returns the index of the first probe that ends after `group`.
__device__ inline uint32_t find_probe(const Probe* probes, uint32_t count, uint32_t group) {
  uint32_t low = 0;
  for (uint32_t high = count - 1; low < high;) {
    const uint32_t middle = (low + high) / 2;
    if (probes[middle].end > group) {
      high = middle;
    } else {
      low = middle + 1;
    }
  }
  return low;
}

// A warp gives one query its share of the batch's keys. The host knows only a loose bound on a
// query's groups, and equal shares would cut most batches into pieces for nothing.
__device__ inline void share_keys(const Batch& batch, uint32_t query, size_t room) {
  const auto sum_over = [&](uint32_t queries, auto of) {
    size_t sum = 0;
    for (uint32_t q = threadIdx.x % kWarp; q < queries; q += kWarp)
      sum += of(batch.tasks[q].groups);
    for (uint32_t step = kWarp / 2; step > 0; step /= 2) {
      sum += __shfl_xor_sync(kAllLanes, sum, step);
    }
    return sum;
  };
  const size_t total = sum_over(batch.size, [](size_t groups) { return groups; });
  const auto share = [&](size_t groups) {
    return total <= room ? groups : max(size_t{1}, groups * (room - batch.size) / total);
  };
  const size_t first = sum_over(query, share);
  if (threadIdx.x % kWarp != 0) return;
  Task& task = batch.tasks[query];
  task.first_group = first;
  task.piece_groups = share(task.groups);
}

// Copies candidates to host memory. The block's threads write adjacent words, because each
// scattered write would cross the bus separately.
__device__ inline void copy_to_host(const Candidate* candidates, uint32_t count,
                                    Candidate* results) {
  constexpr size_t kWords = sizeof(Candidate) / sizeof(uint64_t);
  for (size_t i = threadIdx.x; i < count * kWords; i += blockDim.x) {
    reinterpret_cast<uint64_t*>(results)[i] = reinterpret_cast<const uint64_t*>(candidates)[i];
  }
}

// Launches a long kernel. It yields to the short kernels of other batches, so that the next scan is
// ready in time.
template <class... Parameters>
void launch_scan(const Stream& stream, void (*kernel)(Parameters...), uint32_t blocks,
                 uint32_t threads, size_t shared_bytes, Parameters... arguments) {
  cudaLaunchAttribute priority{.id = cudaLaunchAttributePriority};
  priority.val.priority = stream.priority() + 1;
  const cudaLaunchConfig_t launch{dim3(blocks), threads, shared_bytes, stream, &priority, 1};
  check(cudaLaunchKernelEx(&launch, kernel, arguments...));
}

// For filtered searches. Cuts each query's probes down to the nearest in which min_passing_rows
// rows pass, and drops those in which none does. `groups` is an upper bound on one query's groups.
void fit_probes_to_filters(cudaStream_t stream, const Batch& batch, size_t groups);
// Lowers each task's limit to the highest key that its threshold prepass left in `selected`.
void apply_prepass_limits(cudaStream_t stream, const Batch& batch);

// Computes `probes` from `coarse`, and `tables` from `vectors`.
void select_probes_and_fill_tables(cudaStream_t stream, const Batch& batch);
// Computes `probes` from `coarse`.
void select_probes(cudaStream_t stream, const Batch& batch);
// Computes `tables` from `vectors`.
void fill_tables(cudaStream_t stream, const Batch& batch);
// Points `probes` at their lists again, which may have moved since the last piece.
void refresh_probes(cudaStream_t stream, const Batch& batch);
// The groups that all queries of a batch scan in one piece. Only the card knows their true number.
struct PieceSize {
  size_t likely = 0;
  size_t most = 0;
};
// Computes one piece's `keys` and `minima` from `probes` and `tables`.
void scan_batch(const Stream& stream, const GpuResources& resources, const Batch& batch,
                const PieceSize& groups);
// Computes one piece's `visits` from `probes`. For the first piece, it also computes
// `half_queries`, and divides `keys` among the queries. That has room for `room` groups.
void plan_visits(cudaStream_t stream, const Batch& batch, size_t room);
// Computes one piece's `keys` and `minima` from `visits` and the cached vectors. Under
// kVectorsAndCodes, it follows scan_batch(). `groups` is the number in the whole index.
void scan_vectors(const Stream& stream, const Batch& batch, bool filtered, size_t groups);
// Merges the best of `keys` into `selected`, and writes `summaries`. Unless keep_on_device is set,
// it also writes the `results` of each query whose last piece this is.
void select_batch(cudaStream_t stream, const Batch& batch);

// Ranks `selected` by fine codes, and writes `results`. `count` is the largest count of any query.
void refine_batch(cudaStream_t stream, const Batch& batch, uint32_t count);
// The same by cached vectors, for each query whose last piece this is. It also writes their values.
void rerank_batch(cudaStream_t stream, const Batch& batch, uint32_t count);

// Lets the scan use all of a block's shared memory. Each new context needs this call.
void configure_scan(const GpuResources& resources);

}  // namespace gpuivfpq::gpu
