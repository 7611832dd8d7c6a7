// k-selection over the scan's keys.
#include "batch.cuh"
#include "block_select.cuh"

namespace gpuivfpq::gpu {
namespace {

// A block takes a query. The k first rows lie in the k groups with the smallest minima, so it
// selects those groups, and then among their rows alone. Both steps keep ties in storage order.
__global__ void __launch_bounds__(kSelectThreads) select_kernel(Batch batch) {
  __shared__ BlockSelect selector;
  const Task& task = batch.tasks[blockIdx.x];
  const uint32_t probe_count = task.search.probes;
  const Probe* probes = batch.probes + task.first_probe;
  const Key* keys = batch.keys + task.first_group * kWarp;
  const Key* minima = batch.minima + task.first_group;
  uint32_t* groups = batch.picks + 2 * task.first_result;
  uint32_t* rows = groups + task.search.count;
  Candidate* selected = batch.selected + task.first_result;

  const uint32_t group_count = selector.select(
      probes[probe_count - 1].end, task.search.count, [&](uint32_t group) { return minima[group]; },
      [&](uint32_t place, uint32_t group, Key) { groups[place] = group; });
  const auto key_at = [&](uint32_t i) {
    return keys[size_t{groups[i / kWarp]} * kWarp + i % kWarp];
  };
  const uint32_t found = selector.select(group_count * kWarp, task.search.count, key_at,
                                         [&](uint32_t place, uint32_t i, Key) { rows[place] = i; });

  for (uint32_t place = threadIdx.x; place < found; place += kSelectThreads) {
    const uint32_t i = rows[place];
    const uint32_t group = groups[i / kWarp];
    const uint32_t probe = find_probe(probes, probe_count, group);
    const uint32_t list = probes[probe].list;
    const uint32_t within = group - first_group(probes, probe);
    const auto* head = reinterpret_cast<const GroupHead*>(batch.index.lists[list].groups +
                                                          within * group_bytes(batch.index.shape));
    selected[place] = {{key_at(i), list, within * kWarp + i % kWarp}, 0, head->ids[i % kWarp]};
  }
  if (batch.selected != batch.results) {
    for (uint32_t place = found + threadIdx.x; place < task.search.count; place += kSelectThreads) {
      selected[place].position.key = kExcluded;
    }
  }
  if (threadIdx.x == 0) batch.found[blockIdx.x] = found;
}

}  // namespace

void select_batch(cudaStream_t stream, const Batch& batch) {
  select_kernel<<<batch.size, kSelectThreads, 0, stream>>>(batch);
  check_launch();
}

}  // namespace gpuivfpq::gpu
