// The list scan of an index that has lists in host memory.
//
// The scan can read those where they are, but then a list crosses the bus for every query that
// probes it. So a batch of many queries first copies the lists that it probes to a staging area on
// the card. That area is small. The scan therefore goes through the lists in windows, each a range
// of list numbers whose lists in host memory would all fit. There are two areas, so that one window
// is copied while the one before it is scanned.
#pragma once

#include <array>
#include <optional>
#include <vector>

#include "batch.cuh"
#include "resident_index.cuh"

namespace gpuivfpq::gpu {

class HostListScan {
 public:
  // Memory is allocated on this stream.
  explicit HostListScan(const Stream& owner) : owner_(owner) {}

  // Does what scan_batch() does, and adds to the index's probe counts. The last call's work must
  // have ended.
  void run(const Stream& stream, const GpuResources& resources, const GpuResidentIndex& index,
           const Batch& batch, const PieceSize& groups, size_t staging_bytes);

 private:
  static constexpr size_t kAreas = 2;

  size_t plan_windows(const GpuResidentIndex& index, uint32_t lists, size_t staging_groups);

  const Stream& owner_;
  std::vector<ListRange> windows_;
  PinnedArray<uint32_t> host_places_;
  DeviceArray<uint32_t> places_{owner_};
  DeviceArray<uint32_t> probed_{owner_};
  DeviceArray<std::byte> areas_{owner_};
  std::optional<Stream> copy_stream_;
  Event area_is_free_;
  std::array<Event, kAreas> copied_;
};

}  // namespace gpuivfpq::gpu
