// Owners of the CUDA runtime's resources, and the one place where its errors become exceptions.
#pragma once

#include <cuda_runtime.h>

#include <cstddef>
#include <cstdint>
#include <utility>

#include "engine/error.h"

namespace gpuivfpq::gpu {

inline constexpr uint32_t kWarp = 32;
inline constexpr uint32_t kAllLanes = 0xFFFFFFFF;
// The default number of threads in a block.
inline constexpr uint32_t kThreads = 256;
inline constexpr uint32_t kWarps = kThreads / kWarp;

inline void check(cudaError_t status) {
  if (status == cudaSuccess) return;
  cudaGetLastError();
  if (status == cudaErrorMemoryAllocation) throw EngineError::out_of_memory("in CUDA");
  throw EngineError(EngineError::Kind::kLost, format("CUDA error: %s", cudaGetErrorString(status)));
}

inline void check_launch() { check(cudaGetLastError()); }

// Sums over each group of kLanes adjacent lanes.
template <uint32_t kLanes = kWarp>
__device__ float warp_sum(float value) {
  for (uint32_t step = kLanes / 2; step > 0; step /= 2) {
    value += __shfl_xor_sync(kAllLanes, value, step);
  }
  return value;
}

template <class Value>
__device__ Value warp_min(Value value) {
  for (uint32_t step = kWarp / 2; step > 0; step /= 2) {
    value = min(value, __shfl_xor_sync(kAllLanes, value, step));
  }
  return value;
}

#if __CUDA_ARCH__ >= 800
__device__ inline uint32_t warp_min(uint32_t value) { return __reduce_min_sync(kAllLanes, value); }
#endif

__device__ inline size_t global_thread_index() {
  return size_t{blockIdx.x} * blockDim.x + threadIdx.x;
}

// Returns the sum of `value` over the earlier lanes, and sets `total` to that over all lanes.
__device__ inline uint32_t sum_earlier_lanes(uint32_t value, uint32_t& total) {
  uint32_t sum = value;
#pragma unroll
  for (uint32_t step = 1; step < kWarp; step *= 2) {
    const uint32_t earlier = __shfl_up_sync(kAllLanes, sum, step);
    if (threadIdx.x % kWarp >= step) sum += earlier;
  }
  total = __shfl_sync(kAllLanes, sum, kWarp - 1);
  return sum - value;
}

class Immovable {
 public:
  Immovable() = default;
  Immovable(const Immovable&) = delete;
  Immovable& operator=(const Immovable&) = delete;
};

// Device memory comes from a pool of our own, because other libraries in the process may use and
// configure the device's default pool. Destroying a context does not free a pool's memory.
class MemoryPool : Immovable {
 public:
  explicit MemoryPool(int device) {
    cudaMemPoolProps properties{};
    properties.allocType = cudaMemAllocationTypePinned;
    properties.location.type = cudaMemLocationTypeDevice;
    properties.location.id = device;
    check(cudaMemPoolCreate(&pool_, &properties));
  }
  ~MemoryPool() { cudaMemPoolDestroy(pool_); }

  operator cudaMemPool_t() const { return pool_; }

 private:
  cudaMemPool_t pool_ = nullptr;
};

// A lower number runs first. The runtime clamps it to the device's range. Each leaves the next
// number to its stream's list scans.
inline constexpr int kHighPriority = -3;
inline constexpr int kLowPriority = -1;

// A stream, and the pool that serves the allocations on it. The pool must outlive the stream.
class Stream : Immovable {
 public:
  explicit Stream(const MemoryPool& pool, int priority = kLowPriority)
      : pool_(pool), priority_(priority) {
    check(cudaStreamCreateWithPriority(&stream_, cudaStreamNonBlocking, priority));
  }
  // Synchronizing also makes the pool release the memory that was freed on this stream.
  ~Stream() {
    cudaStreamSynchronize(stream_);
    cudaStreamDestroy(stream_);
  }

  operator cudaStream_t() const { return stream_; }
  cudaMemPool_t pool() const { return pool_; }
  int priority() const { return priority_; }
  void wait() const { check(cudaStreamSynchronize(stream_)); }

 private:
  cudaMemPool_t pool_;
  int priority_;
  cudaStream_t stream_ = nullptr;
};

class Event : Immovable {
 public:
  Event() { check(cudaEventCreateWithFlags(&event_, cudaEventDisableTiming)); }
  ~Event() { cudaEventDestroy(event_); }

  void record(cudaStream_t stream) { check(cudaEventRecord(event_, stream)); }
  // Makes all work that is queued on the stream from now on wait for this event.
  void enqueue_wait(cudaStream_t stream) const { check(cudaStreamWaitEvent(stream, event_)); }
  void wait() const { check(cudaEventSynchronize(event_)); }
  bool completed() const {
    const cudaError_t status = cudaEventQuery(event_);
    if (status == cudaErrorNotReady) return false;
    check(status);
    return true;
  }

 private:
  cudaEvent_t event_ = nullptr;
};

// Device memory, allocated and freed in the order of one stream, which must outlive it.
template <class Item>
class DeviceArray {
 public:
  explicit DeviceArray(const Stream& stream, size_t size = 0) : stream_(stream) { reserve(size); }
  DeviceArray(DeviceArray&& other) noexcept : stream_(other.stream_) { swap(other); }
  ~DeviceArray() { release(); }

  Item* data() const { return data_; }
  size_t size() const { return size_; }
  size_t bytes() const { return size_ * sizeof(Item); }

  // Growing discards the contents.
  Item* reserve(size_t size) {
    if (size > size_) {
      release();
      Item* data = nullptr;
      check(cudaMallocFromPoolAsync(&data, size * sizeof(Item), stream_.pool(), stream_));
      data_ = data;
      size_ = size;
    }
    return data_;
  }

  Item* zeros(size_t size) {
    check(cudaMemsetAsync(reserve(size), 0, size * sizeof(Item), stream_));
    return data_;
  }

  Item* upload(const Item* items, size_t size) {
    check(cudaMemcpyAsync(reserve(size), items, size * sizeof(Item), cudaMemcpyDefault, stream_));
    return data_;
  }

  // Returns once the stream has finished the copy.
  void download(Item* items, size_t size, size_t first = 0) const {
    check(cudaMemcpyAsync(items, data_ + first, size * sizeof(Item), cudaMemcpyDefault, stream_));
    check(cudaStreamSynchronize(stream_));
  }

  void swap(DeviceArray& other) noexcept {
    std::swap(data_, other.data_);
    std::swap(size_, other.size_);
  }

 private:
  void release() {
    if (data_ != nullptr) cudaFreeAsync(data_, stream_);
    data_ = nullptr;
    size_ = 0;
  }

  const Stream& stream_;
  Item* data_ = nullptr;
  size_t size_ = 0;
};

// Host memory that the card reads and writes directly.
template <class Item>
class PinnedArray : Immovable {
 public:
  ~PinnedArray() { cudaFreeHost(data_); }

  Item* data() const { return data_; }

  // Growing discards the contents. It also stalls the card, so twice the size is allocated.
  Item* reserve(size_t size) {
    if (size > size_) {
      cudaFreeHost(std::exchange(data_, nullptr));
      size_ = 0;
      Item* data = nullptr;
      check(cudaMallocHost(&data, 2 * size * sizeof(Item)));
      data_ = data;
      size_ = 2 * size;
    }
    return data_;
  }

 private:
  Item* data_ = nullptr;
  size_t size_ = 0;
};

}  // namespace gpuivfpq::gpu
