// Lays out one query's probes, for the kernels that choose them.
#pragma once

#include "batch.cuh"
#include "block_select.cuh"

namespace gpuivfpq::gpu {

// Packs the probes for which make(place, probe) returns true, numbers their groups, and sets the
// task's counts. `make` may read probes[place]. All kSelectThreads threads must call this together.
template <class Make>
__device__ void write_probes(Task& task, Probe* probes, uint32_t count, Make make) {
  // A sum has two counts, one in each half.
  using Scan = cub::BlockScan<uint64_t, kSelectThreads, cub::BLOCK_SCAN_WARP_SCANS>;
  __shared__ typename Scan::TempStorage scan;

  uint64_t probes_and_groups = 0;
  uint64_t rows_and_passing = 0;
  for (uint32_t base = 0; base < count; base += kSelectThreads) {
    Probe probe{};
    const bool kept = base + threadIdx.x < count && make(base + threadIdx.x, probe);
    const uint32_t groups = divide_up(probe.rows, kWarp);
    uint64_t before = 0;
    uint64_t total = 0;
    Scan(scan).ExclusiveSum(kept ? uint64_t{1} << 32 | groups : 0, before, total);
    before += probes_and_groups;
    probes_and_groups += total;
    if (kept) {
      probe.begin = static_cast<uint32_t>(before);
      probe.end = probe.begin + groups;
      probes[before >> 32] = probe;
      rows_and_passing += uint64_t{probe.rows} << 32 | probe.passing;
    }
    __syncthreads();
  }
  uint64_t total = 0;
  Scan(scan).ExclusiveSum(rows_and_passing, rows_and_passing, total);
  if (threadIdx.x == 0) {
    task.probe_count = probes_and_groups >> 32;
    task.groups = static_cast<uint32_t>(probes_and_groups);
    task.counts = {task.probe_count, total >> 32, static_cast<uint32_t>(total), 0};
  }
}

}  // namespace gpuivfpq::gpu
