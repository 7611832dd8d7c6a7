// A quantizer on the card, and the encoding of rows with it.
#pragma once

#include <memory>

#include "assigner.cuh"
#include "context.cuh"

namespace gpuivfpq::gpu {

class GpuEncoder final : public Encoder {
 public:
  GpuEncoder(std::shared_ptr<Context> context, const Quantizer& quantizer);

  void encode(const float* rows, size_t count, Encoding* encodings, uint8_t* codes) override;

  // Device memory, laid out as in Quantizer.
  const float* centroids() const { return quantizer_.data(); }
  const float* codebooks() const { return centroids() + shape_.centroid_floats(); }
  const float* rotation() const { return codebooks() + shape_.codebook_floats(); }
  size_t bytes() const { return quantizer_.bytes(); }

 private:
  std::shared_ptr<Context> context_;
  Shape shape_;
  Assigner assigner_{*context_};
  DeviceArray<float> quantizer_{context_->stream()};
  DeviceArray<float> rows_{context_->stream()};
  DeviceArray<float> rotated_{context_->stream()};
  DeviceArray<uint32_t> lists_{context_->stream()};
  DeviceArray<uint32_t> labels_{context_->stream()};
  DeviceArray<Encoding> encodings_{context_->stream()};
  DeviceArray<uint8_t> codes_{context_->stream()};
};

}  // namespace gpuivfpq::gpu
