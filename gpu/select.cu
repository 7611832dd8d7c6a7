// k-selection over the scan's keys.
#include "batch.cuh"
#include "block_select.cuh"

namespace gpuivfpq::gpu {
namespace {

// Results of up to this many rows are also sorted, which saves the caller time.
constexpr uint32_t kMaxSorted = 4096;

// Returns the position of keys[place] in a stable sort of the keys.
__device__ uint32_t rank_of(const Key* keys, uint32_t count, uint32_t place) {
  const Key key = keys[place];
  uint32_t rank = 0;
#pragma unroll 8
  for (uint32_t i = 0; i < count; ++i) rank += keys[i] < key + (i < place);
  return rank;
}

// Each block handles one query. The k best rows lie in the k groups with the smallest minima, so
// the block selects those groups, and then selects among their rows. Both steps keep ties in
// storage order.
__global__ void __launch_bounds__(kSelectThreads) select_kernel(Batch batch) {
  __shared__ BlockSelect selector;
  __shared__ Key unsorted[kMaxSorted];
  const Task& task = batch.tasks[blockIdx.x];
  const uint32_t probe_count = task.query.probes;
  const Probe* probes = batch.probes + task.first_probe;
  const Key* keys = batch.keys + task.first_group * kWarp;
  const Key* minima = batch.minima + task.first_group;
  uint32_t* groups = batch.best_indexes + 2 * task.first_result;
  uint32_t* rows = groups + task.query.count;
  Candidate* selected = batch.selected + task.first_result;

  const uint32_t group_count = selector.select(
      probes[probe_count - 1].end, task.query.count, [&](uint32_t group) { return minima[group]; },
      [&](uint32_t place, uint32_t group, Key) { groups[place] = group; });
  const auto key_at = [&](uint32_t i) {
    return keys[size_t{groups[i / kWarp]} * kWarp + i % kWarp];
  };
  const uint32_t found = selector.select(group_count * kWarp, task.query.count, key_at,
                                         [&](uint32_t place, uint32_t i, Key key) {
                                           rows[place] = i;
                                           if (place < kMaxSorted) unsorted[place] = key;
                                         });

  for (uint32_t place = threadIdx.x; place < found; place += kSelectThreads) {
    const uint32_t i = rows[place];
    const uint32_t group = groups[i / kWarp];
    const Probe& probe = probes[find_probe(probes, probe_count, group)];
    const Candidate candidate{{key_at(i), probe.list, (group - probe.begin) * kWarp + i % kWarp},
                              0,
                              probe.head(batch.index, group)->ids[i % kWarp]};
    selected[found <= kMaxSorted ? rank_of(unsorted, found, place) : place] = candidate;
  }
  if (batch.keep_on_device) {
    for (uint32_t place = found + threadIdx.x; place < task.query.count; place += kSelectThreads) {
      selected[place].position.key = kExcluded;
    }
  } else {
    __syncthreads();
    copy_to_host(selected, found, batch.results + task.first_result);
  }
  if (threadIdx.x == 0) {
    ProbeCounts counts = task.counts;
    if (task.query.filter.empty()) counts.passed = counts.probed;
    counts.scored = counts.passed;
    batch.summaries[blockIdx.x] = {found, counts};
  }
}

}  // namespace

void select_batch(cudaStream_t stream, const Batch& batch) {
  select_kernel<<<batch.size, kSelectThreads, 0, stream>>>(batch);
  check_launch();
}

}  // namespace gpuivfpq::gpu
