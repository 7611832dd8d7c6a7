// k-selection over the scan's keys.
#include "batch.cuh"
#include "block_select.cuh"

namespace gpuivfpq::gpu {
namespace {

// Results of up to this many rows are also sorted, which saves the caller time.
constexpr uint32_t kMaxSorted = 3072;

// Returns the position of keys[place] in a stable sort of the keys.
__device__ uint32_t rank_of(const Key* keys, uint32_t count, uint32_t place) {
  const Key key = keys[place];
  uint32_t rank = 0;
#pragma unroll 8
  for (uint32_t i = 0; i < count; ++i) rank += keys[i] < key + (i < place);
  return rank;
}

// Copies the keys of the chosen groups. Each thread reads four keys at once.
__device__ void gather_groups(const Key* __restrict__ keys, const uint32_t* groups, uint32_t count,
                              Key* __restrict__ gathered) {
  constexpr uint32_t kParts = kWarp / 4;
#pragma unroll 2
  for (uint32_t at = threadIdx.x; at < count * kParts; at += kSelectThreads) {
    const uint4 part = __ldg(reinterpret_cast<const uint4*>(keys) +
                             size_t{groups[at / kParts]} * kParts + at % kParts);
    gathered[4 * at] = part.x;
    gathered[4 * at + 1] = part.y;
    gathered[4 * at + 2] = part.z;
    gathered[4 * at + 3] = part.w;
  }
}

// Each block handles one query. The k best rows lie in the k groups with the smallest minima, so
// the block selects those groups, and then selects among the earlier pieces' candidates and those
// groups' rows. Both steps keep ties in storage order.
__global__ void __launch_bounds__(kSelectThreads, 2) select_kernel(Batch batch) {
  __shared__ BlockSelect selector;
  __shared__ Key unsorted[kMaxSorted];
  __shared__ Key highest;
  __shared__ uint32_t largest_norm;  // its bits, which are in the order of the norms
  Task& task = batch.tasks[blockIdx.x];
  const uint32_t piece_begin = task.piece_begin(batch.piece);
  const uint32_t piece_end = task.piece_end(batch.piece);
  if (batch.piece > 0 && piece_begin == piece_end) return;
  const uint32_t count = task.query.count;
  const Key limit = task.query.limit;
  const bool inner_product = task.query.scoring.slope != 0;
  const uint32_t earlier_count = task.found;
  const uint32_t probe_count = task.probe_count;
  const Probe* probes = batch.probes + task.first_probe;
  const Key* keys = batch.keys + task.first_group * kWarp;
  const Key* minima = batch.minima + task.first_group;
  uint32_t* groups = batch.best_indexes + 2 * task.first_result;
  uint32_t* rows = groups + count;
  Candidate* selected = batch.selected + task.first_result;
  Candidate* earlier = batch.earlier + task.first_result;
  for (uint32_t i = threadIdx.x; i < earlier_count; i += kSelectThreads) earlier[i] = selected[i];
  if (threadIdx.x == 0) {
    highest = 0;
    largest_norm = __float_as_uint(task.counts.largest_norm);
  }

  const uint32_t group_count =
      selector.select(minima, piece_end - piece_begin, count, limit, groups);
  Key* finalists = batch.finalists + kFinalistsPerResult * task.first_result;
  const uint32_t finalist_count = earlier_count + group_count * kWarp;
  for (uint32_t i = threadIdx.x; i < earlier_count; i += kSelectThreads) {
    finalists[i] = earlier[i].position.key;
  }
  gather_groups(keys, groups, group_count, finalists + earlier_count);
  __syncthreads();
  const uint32_t found = selector.select(finalists, finalist_count, count, limit, rows);
  const bool last = piece_end == task.groups;
  for (uint32_t place = threadIdx.x; place < found; place += kSelectThreads) {
    const Key key = finalists[rows[place]];
    if (place < kMaxSorted) unsorted[place] = key;
    if (!last) atomicMax(&highest, key);
  }
  __syncthreads();

  const auto candidate_at = [&](uint32_t i) -> Candidate {
    if (i < earlier_count) return earlier[i];
    const uint32_t group = piece_begin + groups[(i - earlier_count) / kWarp];
    const uint32_t lane = (i - earlier_count) % kWarp;
    const Probe& probe = probes[find_probe(probes, probe_count, group)];
    const GroupHead* head = probe.head(batch.index, group);
    if (inner_product) atomicMax(&largest_norm, __float_as_uint(head->original_norms[lane]));
    return {{finalists[i], probe.list, (group - probe.begin) * kWarp + lane},
            {head->errors[lane]},
            head->ids[lane]};
  };
  const bool sorts = last && found <= kMaxSorted;
  for (uint32_t place = threadIdx.x; place < found; place += kSelectThreads) {
    selected[sorts ? rank_of(unsorted, found, place) : place] = candidate_at(rows[place]);
  }
  __syncthreads();
  if (batch.keep_on_device) {
    for (uint32_t place = found + threadIdx.x; place < count; place += kSelectThreads) {
      selected[place].position.key = kExcluded;
    }
  } else if (last) {
    copy_to_host(selected, found, batch.results + task.first_result);
  }
  if (threadIdx.x == 0) {
    task.found = found;
    if (!last && found == count) task.query.limit = highest;
    task.counts.largest_norm = __uint_as_float(largest_norm);
    ProbeCounts counts = task.counts;
    if (task.query.filter.empty()) counts.passed = counts.probed;
    counts.scored = counts.passed;
    counts.centroids = task.centroids;
    batch.summaries[blockIdx.x] = {found, task.needs_more_lists, !last, counts};
  }
}

}  // namespace

void select_batch(cudaStream_t stream, const Batch& batch) {
  select_kernel<<<batch.size, kSelectThreads, 0, stream>>>(batch);
  check_launch();
}

}  // namespace gpuivfpq::gpu
