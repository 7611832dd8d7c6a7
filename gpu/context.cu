#include "context.cuh"

#include <cuda.h>
#include <dlfcn.h>

#include "engine/blocked_signals.h"

namespace gpuivfpq::gpu {
namespace {

void check_blas(cublasStatus_t status) {
  if (status == CUBLAS_STATUS_SUCCESS) return;
  cudaGetLastError();
  // cuBLAS reports a failure to start, for want of memory, in either way.
  if (status == CUBLAS_STATUS_ALLOC_FAILED || status == CUBLAS_STATUS_NOT_INITIALIZED) {
    throw EngineError::out_of_memory("in cuBLAS");
  }
  throw EngineError(EngineError::Kind::kLost,
                    format("cuBLAS error: %s", cublasGetStatusString(status)));
}

int attribute(cudaDeviceAttr name, int device) {
  int value = 0;
  check(cudaDeviceGetAttribute(&value, name, device));
  return value;
}

// The runtime cannot tell without starting the context. It has loaded the driver, which can.
bool has_context(int device) {
  void* driver = dlopen("libcuda.so.1", RTLD_LAZY | RTLD_NOLOAD);
  if (driver == nullptr) return false;
  const auto get_state = reinterpret_cast<decltype(&cuDevicePrimaryCtxGetState)>(
      dlsym(driver, "cuDevicePrimaryCtxGetState"));
  unsigned flags = 0;
  int active = 0;
  const bool known = get_state != nullptr && get_state(device, &flags, &active) == CUDA_SUCCESS;
  dlclose(driver);
  return known && active != 0;
}

}  // namespace

std::shared_ptr<Context> Context::open(int device) {
  static std::weak_ptr<Context> current;
  std::shared_ptr<Context> context = current.lock();
  if (!context) {
    const BlockedSignals blocked;
    current = context = std::make_shared<Context>(device);
  }
  if (context->device_ != device) {
    throw EngineError(EngineError::Kind::kUnavailable,
                      format("this process still has GPU %d open", context->device_));
  }
  return context;
}

Context::Binding::Binding(int device) : borrowed_(has_context(device)) {
  check(cudaSetDevice(device));
}

Context::Context(int device)
    : binding_(device),
      device_(device),
      multiprocessors_(attribute(cudaDevAttrMultiProcessorCount, device)),
      shared_bytes_(attribute(cudaDevAttrMaxSharedMemoryPerBlockOptin, device)) {}

Context::~Context() {
  if (blas_ != nullptr) cublasDestroy(blas_);
}

void Context::multiply(const Points& points, const float* vectors, uint32_t count,
                       float* products) {
  if (blas_ == nullptr) {
    const BlockedSignals blocked;
    cublasHandle_t blas = nullptr;
    check_blas(cublasCreate(&blas));
    blas_ = blas;
    check_blas(cublasSetStream(blas_, stream_));
  }
  const float factor = -2;
  const float zero = 0;
  check_blas(cublasSgemmStridedBatched(
      blas_, CUBLAS_OP_T, CUBLAS_OP_N, count, points.rows, points.width, &factor, vectors,
      points.width, size_t{count} * points.width, points.data, points.stride, points.width, &zero,
      products, count, count * points.rows, points.groups));
}

void Context::trim() noexcept {
  cudaMemPool_t pool = nullptr;
  cudaStreamSynchronize(stream_);
  cudaStreamSynchronize(uploader_.stream());
  if (cudaDeviceGetDefaultMemPool(&pool, device_) == cudaSuccess) cudaMemPoolTrimTo(pool, 0);
}

}  // namespace gpuivfpq::gpu
