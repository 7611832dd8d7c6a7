// Room outside memory, in which the CPU engine keeps a sample that is too large for it.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <span>

namespace gpuivfpq {

class SpillFile {
 public:
  virtual ~SpillFile() = default;
  virtual void write(uint64_t offset, std::span<const std::byte> bytes) = 0;
  virtual void read(uint64_t offset, std::span<std::byte> bytes) = 0;
};

using SpillFactory = std::function<std::unique_ptr<SpillFile>()>;

}  // namespace gpuivfpq
