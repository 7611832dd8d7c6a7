// This process's hold on a card. Everything on the card shares ownership of it, and the last owner
// gives the card's memory back.
#pragma once

#include <cublas_v2.h>

#include <memory>

#include "engine/engine.h"
#include "runtime.cuh"
#include "uploader.cuh"

namespace gpuivfpq::gpu {

class Context : Immovable {
 public:
  // A process uses one card at a time.
  static std::shared_ptr<Context> open(int device);

  explicit Context(int device);
  ~Context();

  uint32_t multiprocessors() const { return multiprocessors_; }
  size_t shared_bytes_per_block() const { return shared_bytes_; }
  // For training and encoding, which wait for their results.
  const Stream& stream() const { return stream_; }
  Uploader& uploader() { return uploader_; }

  // products[g][r][v] = -2 × point r of group g · vector v of group g, on stream().
  // vectors: [groups][count][width]
  void multiply(const Points& points, const float* vectors, uint32_t count, float* products);

  // Returns freed memory to the driver.
  void trim() noexcept;

 private:
  // Only a reset returns a context's own memory. It also destroys whatever other libraries of this
  // process have on the card, so a context that one of them started is left to it.
  class Binding : Immovable {
   public:
    explicit Binding(int device);
    ~Binding() {
      if (!borrowed_) cudaDeviceReset();
    }

   private:
    bool borrowed_;
  };

  Binding binding_;  // first, so that it ends last
  int device_;
  uint32_t multiprocessors_;
  size_t shared_bytes_;
  Stream stream_;
  Uploader uploader_;
  cublasHandle_t blas_ = nullptr;  // made on first use: searches do without
};

}  // namespace gpuivfpq::gpu
