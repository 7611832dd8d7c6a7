// Owns a range of mapped memory. Unlike the heap's, it returns to the system when it is released.
#pragma once

#include <sys/mman.h>

#include <cerrno>
#include <cstddef>
#include <new>
#include <span>
#include <system_error>
#include <utility>

namespace gpuivfpq {

class Mapping {
 public:
  static Mapping of_zeros(size_t size) {
    void* address = mmap(nullptr, size, PROT_READ | PROT_WRITE,
                         MAP_PRIVATE | MAP_ANONYMOUS | MAP_POPULATE, -1, 0);
    if (address == MAP_FAILED) throw std::bad_alloc();
    return {address, size};
  }

  // The mapping is read-only, shows later writes to the file, and outlasts the descriptor.
  static Mapping of_file(int descriptor, size_t size) {
    void* address = mmap(nullptr, size, PROT_READ, MAP_SHARED, descriptor, 0);
    if (address == MAP_FAILED)
      throw std::system_error(errno, std::generic_category(), "could not map a file");
    return {address, size};
  }

  Mapping(Mapping&& other) noexcept : bytes_(std::exchange(other.bytes_, {})) {}
  Mapping(const Mapping&) = delete;
  Mapping& operator=(const Mapping&) = delete;
  Mapping& operator=(Mapping&&) = delete;
  ~Mapping() {
    if (!bytes_.empty()) munmap(bytes_.data(), bytes_.size());
  }

  std::span<std::byte> bytes() const { return bytes_; }

 private:
  Mapping(void* address, size_t size) : bytes_(static_cast<std::byte*>(address), size) {}

  std::span<std::byte> bytes_;
};

}  // namespace gpuivfpq
