// An open file with an exclusive lock, which the system releases however the process ends.
// Failures throw std::system_error, so that callers can go on without the file.
#pragma once

#include <sys/stat.h>

#include <cstddef>
#include <span>
#include <string>

namespace gpuivfpq {

class LockableFile {
 public:
  enum class IfMissing { kCreate, kFail };

  LockableFile(std::string path, IfMissing if_missing);
  ~LockableFile();
  LockableFile(const LockableFile&) = delete;
  LockableFile& operator=(const LockableFile&) = delete;

  // Returns false if another process holds the lock, or has removed the file.
  bool try_lock();

  int descriptor() const { return descriptor_; }
  size_t size() const { return status().st_size; }
  // Returns false if the file ends first.
  bool read(std::span<std::byte> bytes, size_t offset) const;
  void write(std::span<const std::byte> bytes, size_t offset);
  void resize(size_t size);
  // Frees the space from `offset` on, which then reads as zeros. Does nothing on a file system that
  // has no holes.
  void punch_hole(size_t offset);
  // The caller must hold the lock, which ensures that the path still names this file.
  void remove();
  bool try_remove() noexcept;

 private:
  struct stat status() const;
  [[noreturn]] void fail(const char* action) const;

  std::string path_;
  int descriptor_;
  bool locked_ = false;
};

}  // namespace gpuivfpq
