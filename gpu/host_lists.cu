#include "host_lists.cuh"

#include <algorithm>

namespace gpuivfpq::gpu {
namespace {

// A batch that probes less than the index's size divided by this shares too few lists to repay the
// launches, whose number grows with the index.
constexpr size_t kLeastProbedDivisor = 4;
// This many blocks have enough reads in flight to fill the bus, and leave most of the card to
// scans.
constexpr uint32_t kCopyBlocks = 32;
constexpr uint32_t kCopyThreads = 512;
constexpr uint32_t kReadsInFlight = 4;  // for each thread
constexpr uint32_t kNoPlace = UINT32_MAX;

struct Staging {
  const uint32_t* places;  // [lists]: the group of `groups` at which a copy starts, or kNoPlace
  const uint32_t* probed;  // [lists]: nonzero if a query probes the list in this piece
  std::byte* groups;

  // Returns null for a list that is not copied.
  __device__ std::byte* copy_of(const IndexView& index, uint32_t list) const {
    if (places[list] == kNoPlace || probed[list] == 0) return nullptr;
    return groups + size_t{places[list]} * index.group_bytes;
  }
};

// Each block counts the lists of one query's piece. `probed` may be null. For the first piece, one
// warp first shares out the keys, because a further piece would copy lists again.
__global__ void count_probes_kernel(Batch batch, size_t room, uint32_t* probe_counts,
                                    uint32_t* probed) {
  if (batch.piece == 0 && threadIdx.x < kWarp) share_keys(batch, blockIdx.x, room);
  __syncthreads();
  const Task& task = batch.tasks[blockIdx.x];
  const uint32_t begin = task.piece_begin(batch.piece);
  const uint32_t end = task.piece_end(batch.piece);
  for (uint32_t place = threadIdx.x; place < task.probe_count; place += blockDim.x) {
    const Probe probe = batch.probes[task.first_probe + place];
    if (max(probe.begin, begin) >= min(probe.end, end)) continue;
    if (probe.begin >= begin) atomicAdd(&probe_counts[probe.list], 1);
    if (probed != nullptr) probed[probe.list] = 1;
  }
}

// The blocks take turns at the window's lists. Of each group they copy what a scan without a filter
// reads, which leaves out row ids, fine codes and filter words.
__global__ void __launch_bounds__(kCopyThreads)
    stage_kernel(IndexView index, Staging staging, ListRange window) {
  constexpr uint32_t kFirstId = offsetof(GroupHead, ids) / sizeof(uint4);
  constexpr uint32_t kFirstCode = sizeof(GroupHead) / sizeof(uint4);
  const uint32_t stride = index.group_bytes / sizeof(uint4);
  const uint32_t scanned = (sizeof(GroupHead) + fine_offset(index.shape, 0)) / sizeof(uint4);
  for (uint32_t list = window.first + blockIdx.x; list < window.end; list += gridDim.x) {
    auto* __restrict__ to = reinterpret_cast<uint4*>(staging.copy_of(index, list));
    if (to == nullptr) continue;
    const auto* __restrict__ from = reinterpret_cast<const uint4*>(index.lists[list].groups);
    const uint32_t size = divide_up(index.lists[list].rows, kWarp) * stride;
    for (uint32_t first = threadIdx.x; first < size; first += kReadsInFlight * kCopyThreads) {
      const auto wanted = [&](uint32_t read) {
        const uint32_t at = first + read * kCopyThreads;
        const uint32_t in_group = at % stride;
        return at < size && (in_group < kFirstId || (in_group >= kFirstCode && in_group < scanned));
      };
      uint4 items[kReadsInFlight];
#pragma unroll
      for (uint32_t read = 0; read < kReadsInFlight; ++read) {
        if (wanted(read)) items[read] = __ldcs(from + first + read * kCopyThreads);
      }
#pragma unroll
      for (uint32_t read = 0; read < kReadsInFlight; ++read) {
        if (wanted(read)) to[first + read * kCopyThreads] = items[read];
      }
    }
  }
}

// Returns the number of a query's probes whose lists have lower numbers than `list`.
__device__ uint32_t probes_before(const Probe* probes, uint32_t count, uint32_t list) {
  uint32_t low = 0;
  for (uint32_t high = count; low < high;) {
    const uint32_t middle = (low + high) / 2;
    if (probes[middle].list < list) {
      low = middle + 1;
    } else {
      high = middle;
    }
  }
  return low;
}

// Each block finds one query's groups in the window, and points its probes at the copies.
__global__ void enter_window_kernel(Batch batch, Staging staging, ListRange window) {
  Task& task = batch.tasks[blockIdx.x];
  Probe* probes = batch.probes + task.first_probe;
  const uint32_t first = probes_before(probes, task.probe_count, window.first);
  const uint32_t end = probes_before(probes, task.probe_count, window.end);
  for (uint32_t place = first + threadIdx.x; place < end; place += blockDim.x) {
    const std::byte* copy = staging.copy_of(batch.index, probes[place].list);
    if (copy != nullptr) probes[place].groups = copy;
  }
  if (threadIdx.x != 0) return;
  const auto first_group_of = [&](uint32_t place) {
    const uint32_t group = place < task.probe_count ? probes[place].begin : task.groups;
    return min(max(group, task.piece_begin(batch.piece)), task.piece_end(batch.piece));
  };
  task.window_begin = first_group_of(first);
  task.window_end = first_group_of(end);
}

}  // namespace

// Gives each list in host memory its place, unless it is too long for a staging area. Returns the
// groups of the fullest window.
size_t HostListScan::plan_windows(const GpuResidentIndex& index, uint32_t lists,
                                  size_t staging_groups) {
  uint32_t* places = host_places_.reserve(lists);
  windows_ = {{0, lists}};
  size_t used = 0;
  size_t most = 0;
  for (uint32_t list = 0; list < lists; ++list) {
    const size_t groups = index.host_groups(list);
    places[list] = kNoPlace;
    if (groups == 0 || groups > staging_groups) continue;
    if (used + groups > staging_groups) {
      windows_.back().end = list;
      windows_.push_back({list, lists});
      used = 0;
    }
    places[list] = std::exchange(used, used + groups);
    most = std::max(most, used);
  }
  return most;
}

void HostListScan::run(const Stream& stream, const GpuResources& resources,
                       const GpuResidentIndex& index, const Batch& batch, const PieceSize& groups,
                       size_t staging_bytes) {
  const uint32_t lists = batch.index.shape.lists;
  const auto count_probes = [&](uint32_t* probed) {
    count_probes_kernel<<<batch.size, kThreads, 0, stream>>>(batch, groups.most,
                                                             index.device_probe_counts(), probed);
    check_launch();
  };
  size_t area_bytes = 0;
  // The batch's first kernels are already queued, so it is too late to fail for lack of memory.
  const bool has_memory = unless_out_of_memory([&] {
    if (batch.size == 1 || staging_bytes == 0 ||
        groups.likely < index.groups() / kLeastProbedDivisor)
      return;
    const size_t group_bytes = batch.index.group_bytes;
    area_bytes = plan_windows(index, lists, staging_bytes / kAreas / group_bytes) * group_bytes;
    if (area_bytes == 0) return;
    places_.reserve(lists);
    probed_.reserve(lists);
    areas_.reserve(kAreas * area_bytes);
    if (!copy_stream_) copy_stream_.emplace(resources.pool(), kHighPriority);
  });
  if (!has_memory || area_bytes == 0) {
    count_probes(nullptr);
    return scan_batch(stream, resources, batch, groups);
  }

  if (&stream != &owner_) owner_.wait();  // for those allocations
  const size_t list_bytes = lists * sizeof(uint32_t);
  check(cudaMemcpyAsync(places_.data(), host_places_.data(), list_bytes, cudaMemcpyHostToDevice,
                        stream));
  check(cudaMemsetAsync(probed_.data(), 0, list_bytes, stream));
  count_probes(probed_.data());

  const auto staging_for = [&](size_t window) {
    return Staging{places_.data(), probed_.data(), areas_.data() + window % kAreas * area_bytes};
  };
  // A copy waits for all that is queued on `stream` so far, which includes the last scan of its
  // area.
  const auto copy = [&](size_t window) {
    area_is_free_.record(stream);
    area_is_free_.enqueue_wait(*copy_stream_);
    stage_kernel<<<kCopyBlocks, kCopyThreads, 0, *copy_stream_>>>(batch.index, staging_for(window),
                                                                  windows_[window]);
    copied_[window % kAreas].record(*copy_stream_);
  };
  Batch windowed = batch;
  windowed.in_windows = true;
  copy(0);
  for (size_t window = 0; window < windows_.size(); ++window) {
    if (window + 1 < windows_.size()) copy(window + 1);
    copied_[window % kAreas].enqueue_wait(stream);
    enter_window_kernel<<<batch.size, kThreads, 0, stream>>>(batch, staging_for(window),
                                                             windows_[window]);
    check_launch();
    scan_batch(stream, resources, windowed, {groups.likely / windows_.size(), groups.most});
  }
  // The selection reads rows of every window.
  refresh_probes(stream, batch);
}

}  // namespace gpuivfpq::gpu
