#include "resources.cuh"

#include <utility>

#include "engine/blocked_signals.h"

namespace gpuivfpq::gpu {
namespace {

int attribute(cudaDeviceAttr name, int device) {
  int value = 0;
  check(cudaDeviceGetAttribute(&value, name, device));
  return value;
}

}  // namespace

std::shared_ptr<GpuResources> GpuResources::open(std::shared_ptr<DriverContext> driver_context) {
  static std::weak_ptr<GpuResources> existing;
  std::shared_ptr<GpuResources> resources = existing.lock();
  if (!resources) {
    const BlockedSignals blocked;
    existing = resources = std::make_shared<GpuResources>(std::move(driver_context));
  }
  return resources;
}

GpuResources::GpuResources(std::shared_ptr<DriverContext> driver_context)
    : driver_context_(std::move(driver_context)),
      multiprocessors_(attribute(cudaDevAttrMultiProcessorCount, driver_context_->device())),
      shared_bytes_(attribute(cudaDevAttrMaxSharedMemoryPerBlockOptin, driver_context_->device())),
      pool_(driver_context_->device()) {}

void GpuResources::trim() noexcept {
  cudaStreamSynchronize(stream_);
  cudaStreamSynchronize(uploader_.stream());
  cudaMemPoolTrimTo(pool_, 0);
}

}  // namespace gpuivfpq::gpu
