// Holds a quantizer in device memory, and encodes rows with it.
#pragma once

#include <memory>

#include "assigner.cuh"
#include "resources.cuh"

namespace gpuivfpq::gpu {

class GpuEncoder final : public Encoder {
 public:
  GpuEncoder(std::shared_ptr<GpuResources> resources, const Quantizer& quantizer);

  void encode(const float* rows, size_t count, Encoding* encodings, uint8_t* codes) override;

  // These point to device memory, which is laid out as in Quantizer.
  const float* centroids() const { return quantizer_.data(); }
  const float* codebooks() const { return centroids() + shape_.centroid_floats(); }
  const float* rotation() const { return codebooks() + shape_.codebook_floats(); }
  size_t bytes() const { return quantizer_.bytes(); }

 private:
  std::shared_ptr<GpuResources> resources_;
  Shape shape_;
  DeviceArray<float> quantizer_{resources_->stream(), shape_.floats()};
  Assigner list_assigner_{*resources_, centroids(), shape_.lists};
  Assigner code_assigner_{*resources_, codebooks(), kCodewords};
  DeviceArray<float> rows_{resources_->stream()};
  DeviceArray<float> rotated_{resources_->stream()};
  DeviceArray<uint32_t> lists_{resources_->stream()};
  DeviceArray<uint32_t> labels_{resources_->stream()};
  DeviceArray<Encoding> encodings_{resources_->stream()};
  DeviceArray<uint8_t> codes_{resources_->stream()};
};

}  // namespace gpuivfpq::gpu
