// The stages that rule out lists and rows before the scan, by a query's filter or by the limit from
// its threshold prepass.
#include <cub/block/block_reduce.cuh>

#include "batch.cuh"

namespace gpuivfpq::gpu {
namespace {

using Sum = cub::BlockReduce<uint64_t, kThreads>;

// Returns the sum over the block to every thread.
__device__ uint64_t block_sum(uint64_t value) {
  __shared__ typename Sum::TempStorage storage;
  __shared__ uint64_t total;
  __syncthreads();
  value = Sum(storage).Sum(value);
  if (threadIdx.x == 0) total = value;
  __syncthreads();
  return total;
}

// A block counts the rows of list blockIdx.x that pass the filter of query blockIdx.y.
__global__ void count_passing_kernel(Batch batch, uint32_t* __restrict__ passing) {
  const EngineQuery& query = batch.tasks[blockIdx.y].query;
  const Filter filter = query.filter;
  const DeviceList list =
      query.lists.holds(blockIdx.x) ? batch.index.lists[blockIdx.x] : DeviceList{};
  uint64_t count = 0;
  for (uint32_t row = threadIdx.x; row < list.rows; row += kThreads) {
    count += passes(filter, batch.index.shape,
                    list.groups + size_t{row / kWarp} * batch.index.group_bytes, row % kWarp);
  }
  count = block_sum(count);
  if (threadIdx.x == 0) passing[size_t{blockIdx.y} * gridDim.x + blockIdx.x] = count;
}

// Each block handles one query. It bisects for the smallest distance that includes enough lists and
// enough passing rows. One sum counts both, with the lists in its high bits.
__global__ void probe_count_kernel(Batch batch, const uint32_t* __restrict__ passing) {
  constexpr uint64_t kOneList = uint64_t{1} << 44;
  const uint32_t lists = batch.index.shape.lists;
  const EngineQuery query = batch.tasks[blockIdx.x].query;
  float* coarse = batch.coarse + size_t{blockIdx.x} * lists;
  passing += size_t{blockIdx.x} * lists;

  const auto suffices = [&](Key distance) {
    uint64_t sum = 0;
    for (uint32_t list = threadIdx.x; list < lists; list += kThreads) {
      if (query.lists.holds(list) && to_key(coarse[list]) <= distance)
        sum += kOneList + passing[list];
    }
    sum = block_sum(sum);
    return sum / kOneList >= query.probes && sum % kOneList >= query.min_passing_rows;
  };
  Key high = kExcluded;
  for (Key low = suffices(high) ? to_key(0) : high; low < high;) {
    const Key middle = low + (high - low) / 2;
    if (suffices(middle)) {
      high = middle;
    } else {
      low = middle + 1;
    }
  }

  uint64_t kept = 0;
  for (uint32_t list = threadIdx.x; list < lists; list += kThreads) {
    if (passing[list] > 0 && to_key(coarse[list]) <= high) {
      kept += kOneList + passing[list];
    } else {
      coarse[list] = INFINITY;
    }
  }
  kept = block_sum(kept);
  if (threadIdx.x == 0) {
    batch.tasks[blockIdx.x].query.probes = kept > 0 ? kept / kOneList : 1;
    batch.tasks[blockIdx.x].counts.passed = kept % kOneList;
  }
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

void fit_probes_to_filters(cudaStream_t stream, const Batch& batch, uint32_t* passing) {
  count_passing_kernel<<<dim3(batch.index.shape.lists, batch.size), kThreads, 0, stream>>>(batch,
                                                                                           passing);
  check_launch();
  probe_count_kernel<<<batch.size, kThreads, 0, stream>>>(batch, passing);
  check_launch();
}

void apply_prepass_limits(cudaStream_t stream, const Batch& batch) {
  limit_kernel<<<batch.size, kWarp, 0, stream>>>(batch);
  check_launch();
}

}  // namespace gpuivfpq::gpu
