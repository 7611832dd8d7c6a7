// The stages that rule out lists and rows before the scan, by a query's filter or by the limit from
// its threshold prepass.
#include <algorithm>

#include "batch.cuh"
#include "block_select.cuh"
#include "write_probes.cuh"

namespace gpuivfpq::gpu {
namespace {

// A warp finds its first probe by bisection, and so should have this many groups to count.
constexpr uint32_t kLeastGroupsPerWarp = 4;
constexpr size_t kMaxCountingBlocks = 2048;

// blockIdx.y is the query. Its groups are divided equally among the warps of that row of the grid,
// which add the rows that pass its filter to their probes' counts.
__global__ void count_passing_kernel(Batch batch) {
  const Task& task = batch.tasks[blockIdx.y];
  const Filter filter = task.query.filter;
  const uint32_t lane = threadIdx.x % kWarp;
  const uint32_t share = max(kLeastGroupsPerWarp, divide_up(task.groups, gridDim.x * kWarps));
  uint32_t group = global_thread_index() / kWarp * share;
  const uint32_t end = min(task.groups, group + share);
  if (group >= end) return;
  Probe* probes = batch.probes + task.first_probe;
  for (Probe* next = probes + find_probe(probes, task.probe_count, group); group < end; ++next) {
    const Probe probe = *next;
    uint32_t count = 0;
    for (; group < min(end, probe.end); ++group) {
      const bool passed = (group - probe.begin) * kWarp + lane < probe.rows &&
                          passes(filter, batch.index.shape, probe.head(batch.index, group), lane);
      count += __popc(__ballot_sync(kAllLanes, passed));
    }
    if (lane == 0 && count > 0) atomicAdd(&next->passing, count);
  }
}

// Each block handles one query. It finds the smallest distance that includes enough lists and
// enough passing rows.
__global__ void __launch_bounds__(kSelectThreads, 2) fit_probes_kernel(Batch batch) {
  __shared__ BlockSelect selector;
  Task& task = batch.tasks[blockIdx.x];
  const EngineQuery query = task.query;
  const uint32_t count = task.probe_count;
  Probe* probes = batch.probes + task.first_probe;
  Key* distances = batch.probe_scratch + task.first_probe;
  uint32_t* passing = batch.passing + task.first_probe;
  for (uint32_t place = threadIdx.x; place < count; place += kSelectThreads) {
    distances[place] = to_key(probes[place].coarse);
    passing[place] = probes[place].passing;
  }
  __syncthreads();
  const Key farthest =
      max(selector.weighted_quantile(distances, passing, count,
                                     min(query.min_passing_rows, uint64_t{UINT32_MAX})),
          selector.weighted_quantile(distances, nullptr, count, task.wanted_probes));
  const uint32_t choices = min(query.lists.end, batch.index.shape.lists) - query.lists.first;
  const bool needs_more = farthest == kExcluded && count < choices;
  const Key next = selector.split_at(distances, count, min(farthest, kExcluded - 1)).next;
  if (threadIdx.x == 0) {
    task.needs_more_lists = needs_more;
    if (next != kExcluded) task.centroids.unprobed = from_key(next);
  }
  write_probes(task, probes, needs_more ? 0 : count, [&](uint32_t place, Probe& probe) {
    probe = probes[place];
    return probe.passing > 0 && to_key(probe.coarse) <= farthest;
  });
}

// Each block is one warp, which lowers one query's limit to its highest selected key.
__global__ void limit_kernel(Batch batch) {
  Task& task = batch.tasks[blockIdx.x];
  Key highest = 0;
  for (uint32_t place = threadIdx.x; place < task.query.count; place += kWarp) {
    highest = max(highest, batch.selected[task.first_result + place].position.key);
  }
  highest = ~warp_min(~highest);
  if (threadIdx.x == 0) task.query.limit = min(task.query.limit, highest);
}

}  // namespace

void fit_probes_to_filters(cudaStream_t stream, const Batch& batch, size_t groups) {
  const size_t blocks = std::min(groups / (kWarps * kLeastGroupsPerWarp) + 1, kMaxCountingBlocks);
  count_passing_kernel<<<dim3(blocks, batch.size), kThreads, 0, stream>>>(batch);
  check_launch();
  fit_probes_kernel<<<batch.size, kSelectThreads, 0, stream>>>(batch);
  check_launch();
}

void apply_prepass_limits(cudaStream_t stream, const Batch& batch) {
  limit_kernel<<<batch.size, kWarp, 0, stream>>>(batch);
  check_launch();
}

}  // namespace gpuivfpq::gpu
