// An index that stays on the card between queries. Some of its lists may be in pinned host memory
// instead, in the same layout. Kernels read and write those across the bus, at the same address.
#pragma once

#include <memory>
#include <vector>

#include "encoder.cuh"
#include "engine/slab_allocator.h"
#include "layout.cuh"
#include "resources.cuh"

namespace gpuivfpq::gpu {

class GpuResidentIndex final : public ResidentIndex {
 public:
  GpuResidentIndex(std::shared_ptr<GpuResources> resources, const Quantizer& quantizer,
                   uint32_t words, uint32_t value_bytes);
  ~GpuResidentIndex() override;

  void encode(const float* rows, size_t count, Encoding* encodings, uint8_t* codes) override {
    encoder_.encode(rows, count, encodings, codes);
  }
  void put(uint32_t list, const RowRun& run, bool keeps_vectors) override;
  size_t bytes() const override { return encoder_.bytes() + codewords_.bytes() + card_list_bytes_; }

  void move(uint32_t list, Location to) override { relocate(list, to, list_bytes(list)); }
  size_t list_bytes(uint32_t list) const override { return lists_[list].memory().size(); }
  size_t host_bytes() const override { return host_memory_.bytes(); }
  std::vector<uint32_t> probe_counts() override;
  // Returns the groups of a list that is in host memory, and 0 for any other.
  size_t host_groups(uint32_t list) const {
    return lists_[list].on_host.empty() ? 0 : lists_[list].groups;
  }
  uint32_t* device_probe_counts() const { return probe_counts_.data(); }

  void reserve_vectors(uint32_t list, uint32_t groups) override;
  void put_vectors(std::span<const VectorUpload> vectors) override;
  void release_vectors(std::span<const uint32_t> lists) override;
  // Counts the changes that may have left a row without its vector.
  uint64_t changes() const { return changes_; }

  IndexView view() const {
    return {shape_,
            static_cast<uint32_t>(group_bytes_),
            encoder_.centroids(),
            encoder_.codebooks(),
            codewords_.data(),
            device_lists_.data(),
            vector_format_};
  }
  const float* rotation() const { return encoder_.rotation(); }
  size_t groups() const { return groups_; }
  size_t max_groups(uint32_t probes);
  size_t max_rows(uint32_t probes) override { return max_groups(probes) * kWarp; }

 private:
  struct List {
    DeviceArray<std::byte> on_card;
    DeviceArray<std::byte> vectors;
    std::span<std::byte> on_host{};  // at most one of this and on_card is in use
    size_t groups = 0;

    std::span<std::byte> memory() const {
      return on_host.empty() ? std::span(on_card.data(), on_card.size()) : on_host;
    }
  };

  // Is destroyed after the arrays below, and then returns their memory to the driver.
  struct TrimGuard {
    std::shared_ptr<GpuResources> resources;
    ~TrimGuard() { resources->trim(); }
  };

  void grow(uint32_t number, size_t groups);
  void copy_list(uint32_t number, std::span<std::byte> to);
  void relocate(uint32_t number, Location to, size_t bytes);

  TrimGuard trim_guard_;
  Uploader& uploader_;
  Shape shape_;
  size_t group_bytes_;
  VectorFormat vector_format_;
  GpuEncoder encoder_;
  DeviceArray<float> codewords_{uploader_.stream()};
  DeviceArray<DeviceList> device_lists_{uploader_.stream()};
  DeviceArray<uint32_t> probe_counts_{uploader_.stream()};  // [lists]
  SlabAllocator host_memory_;
  std::vector<List> lists_;
  size_t card_list_bytes_ = 0;
  size_t groups_ = 0;
  uint64_t changes_ = 0;
  std::vector<size_t> longest_;  // [i]: groups in the i + 1 longest lists, when last sorted
};

}  // namespace gpuivfpq::gpu
