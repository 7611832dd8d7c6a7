// An index that stays on the card between queries.
#pragma once

#include <memory>
#include <vector>

#include "context.cuh"
#include "encoder.cuh"
#include "layout.cuh"

namespace gpuivfpq::gpu {

class GpuResident final : public Resident {
 public:
  static size_t estimate_bytes(const Shape& shape, uint32_t words, uint64_t rows);

  GpuResident(std::shared_ptr<Context> context, const Quantizer& quantizer, uint32_t words);
  ~GpuResident() override;

  void encode(const float* rows, size_t count, Encoding* encodings, uint8_t* codes) override {
    encoder_.encode(rows, count, encodings, codes);
  }
  void put(uint32_t list, const RowRun& run) override;
  size_t bytes() const override { return encoder_.bytes() + codewords_.bytes() + list_bytes_; }

  IndexView view() const {
    return {shape_,
            static_cast<uint32_t>(group_bytes_),
            encoder_.centroids(),
            encoder_.codebooks(),
            codewords_.data(),
            table_.data()};
  }
  const float* rotation() const { return encoder_.rotation(); }
  size_t most_groups(uint32_t probes);
  size_t most_rows(uint32_t probes) override { return most_groups(probes) * kWarp; }

 private:
  struct List {
    DeviceArray<std::byte> memory;
    size_t groups = 0;
  };

  // Ends after the arrays below have been freed.
  struct Owner {
    std::shared_ptr<Context> context;
    ~Owner() { context->trim(); }
  };

  void grow(List& list, size_t groups);

  Owner owner_;
  Uploader& uploader_;
  Shape shape_;
  size_t group_bytes_;
  GpuEncoder encoder_;
  DeviceArray<float> codewords_{uploader_.stream()};
  DeviceArray<DeviceList> table_{uploader_.stream()};
  std::vector<List> lists_;
  size_t list_bytes_ = 0;
  size_t groups_ = 0;
  std::vector<size_t> longest_;  // [i]: groups in the i + 1 longest lists, when last sorted
};

}  // namespace gpuivfpq::gpu
