// A file that is made by the first write, and counts towards temp_file_limit. It belongs to no
// transaction, so that its destructor can remove it at any point of an abort.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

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
  int file_ = -1;
  uint64_t size_ = 0;
};

}  // namespace gpuivfpq::pg
