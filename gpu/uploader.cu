#include "uploader.cuh"

#include <algorithm>
#include <cstring>

namespace gpuivfpq::gpu {
namespace {

// A block scatters one run into its list's groups: a warp takes a row, and a lane a code.
__global__ void place_runs(const Placement* placements) {
  const Placement placement = placements[blockIdx.x];
  const RowRun& run = placement.run;
  const Shape& shape = placement.shape;
  for (uint32_t slot = threadIdx.x / kWarp; slot < run.count; slot += kWarps) {
    const Entry entry = run[slot];
    const uint32_t row = run.first + slot;
    const uint32_t lane = row % kWarp;
    std::byte* group = placement.groups + row / kWarp * group_bytes(shape, run.layout.words());
    auto* head = reinterpret_cast<GroupHead*>(group);
    auto* codes = reinterpret_cast<uint8_t*>(head + 1);
    for (uint32_t s = threadIdx.x % kWarp; s < shape.subvectors; s += kWarp) {
      CodePlace(lane, s).write(codes, entry.code(s));
    }
    for (uint32_t i = threadIdx.x % kWarp; i < shape.fine_bytes(); i += kWarp) {
      codes[fine_offset(shape, lane) + i] = entry.code(shape.subvectors + i);
    }
    for (uint32_t i = threadIdx.x % kWarp; i < run.layout.words(); i += kWarp) {
      reinterpret_cast<Word*>(group + word_offset(shape))[i * kWarp + lane] = entry.word(i);
    }
    if (threadIdx.x % kWarp == 0) {
      head->terms[lane] = entry.term;
      head->errors[lane] = entry.error;
      head->lengths[lane] = entry.length;
      head->ids[lane] = entry.id;
    }
  }
  if (threadIdx.x == 0) {
    // Runs of one list agree on its address, since a list that moves settles first.
    DeviceList& list = placement.table[placement.list];
    list.groups = placement.groups;
    atomicMax(&list.rows, run.first + run.count);
  }
}

}  // namespace

void Uploader::stage(const Placement& placement) {
  const RowRun& run = placement.run;
  const DeviceList* list = placement.table + placement.list;
  const size_t size = divide_up(run.layout.bytes(), 16) * 16;
  // Blocks run in no order, so two versions of one run cannot share a launch.
  if (used_runs_ == kRuns || used_bytes_ + size > kRunBytes ||
      staged_.contains({list, run.first})) {
    settle();
  }
  if (used_runs_ == 0) {
    copied_.wait();
    host_bytes_.reserve(kRunBytes);
    host_placements_.reserve(kRuns);
    bytes_.reserve(kRunBytes);
    placements_.reserve(kRuns);
  }
  staged_.emplace(list, run.first);
  std::memcpy(host_bytes_.data() + used_bytes_, run.bytes, run.layout.bytes());
  Placement& staged = host_placements_.data()[used_runs_++] = placement;
  staged.run.bytes = bytes_.data() + used_bytes_;
  used_bytes_ += size;
}

void Uploader::discard(const DeviceList* table) noexcept {
  Placement* begin = host_placements_.data();
  used_runs_ =
      std::remove_if(begin, begin + used_runs_,
                     [&](const Placement& placement) { return placement.table == table; }) -
      begin;
}

void Uploader::settle(const DeviceList* table) {
  if (used_runs_ > 0) {
    bytes_.upload(host_bytes_.data(), used_bytes_);
    placements_.upload(host_placements_.data(), used_runs_);
    copied_.record(stream_);
  }
  const Placement* staged = host_placements_.data();
  for (const auto& reader : readers_) {
    const auto changes = [&](const Placement& each) { return each.table == reader.second; };
    if (reader.second == table || std::any_of(staged, staged + used_runs_, changes)) {
      reader.first->precede(stream_);
    }
  }
  if (used_runs_ > 0) {
    place_runs<<<used_runs_, kThreads, 0, stream_>>>(placements_.data());
    check_launch();
  }
  used_runs_ = used_bytes_ = 0;
  staged_.clear();
  changed_ = true;
}

void Uploader::begin_reading(const DeviceList* table, cudaStream_t reader, const Event& done) {
  if (used_runs_ > 0) settle();
  if (std::exchange(changed_, false)) placed_.record(stream_);
  placed_.precede(reader);
  readers_[&done] = table;
}

void Uploader::end_reading(const Event& done) noexcept { readers_.erase(&done); }

}  // namespace gpuivfpq::gpu
