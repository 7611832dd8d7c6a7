// The module's own CUDA context. Other libraries in the process, such as PyTorch, share the
// device's primary context, which this module never starts, uses or resets.
#pragma once

#include <cuda.h>

#include <memory>

#include "runtime.cuh"

namespace gpuivfpq::gpu {

// Destroying the context returns its memory, about half a gigabyte, to the card.
class DriverContext : Immovable {
 public:
  // Returns the process's context, creating it if needed. A process uses one card at a time.
  static std::shared_ptr<DriverContext> open(int device);

  explicit DriverContext(int device);
  ~DriverContext();

  int device() const { return device_; }

 private:
  friend class ContextScope;

  int device_;
  CUcontext handle_ = nullptr;
};

// Makes the context current, and restores the caller's at the end of the scope. Every call of the
// CUDA runtime that needs a context must run in such a scope: outside one, it would use
// the caller's context or start the primary one.
class ContextScope : Immovable {
 public:
  explicit ContextScope(const DriverContext& context);
  ~ContextScope();
};

}  // namespace gpuivfpq::gpu
