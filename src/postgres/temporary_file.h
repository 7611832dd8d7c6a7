// A file that is made by the first write, in one of temp_tablespaces, and counts towards
// temp_file_limit. Its destructor removes it, unless an abort has done so first.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include "postgres/server.h"

namespace gpuivfpq::pg {

class TemporaryFile {
 public:
  TemporaryFile() = default;
  ~TemporaryFile();
  TemporaryFile(const TemporaryFile&) = delete;
  TemporaryFile& operator=(const TemporaryFile&) = delete;

  // Returns where the bytes begin.
  uint64_t append(std::span<const std::byte> bytes);
  void read(uint64_t offset, std::span<std::byte> bytes) const;

 private:
  void open();
  static void on_release(ResourceReleasePhase phase, bool commit, bool top_level, void* argument);

  File file_ = -1;
  ResourceOwner owner_ = nullptr;
  uint64_t size_ = 0;
};

}  // namespace gpuivfpq::pg
