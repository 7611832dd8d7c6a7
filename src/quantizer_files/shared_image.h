// The image of a quantizer (engine/cpu_quantizer.h) in a file that every backend maps.
// docs/design.md, "Shared quantizers", gives the rules.
#pragma once

#include <atomic>
#include <functional>
#include <memory>
#include <string>

#include "cache/time.h"
#include "quantizer_files/directory.h"
#include "quantizer_files/mapping.h"
#include "storage/index_file.h"

namespace gpuivfpq {

// A reader holds no lock or pin, so another process may evict the file at any moment. Its bytes
// then turn to zeros. What was read is right if is_intact() returns true afterwards.
class SharedImage {
 public:
  using ImageMaker = std::function<Mapping()>;

  // Maps the image of the index's generation, which has `size` bytes. If there is none, one process
  // writes what `make` returns, while others wait. Returns null if it cannot be shared now.
  static std::shared_ptr<SharedImage> open(const IndexFile& index, size_t size,
                                           const ImageMaker& make);

  SharedImage(std::string path, Mapping mapping)
      : path_(std::move(path)), mapping_(std::move(mapping)) {}

  const std::byte* data() const { return mapping_.bytes().data() + kImageHeaderBytes; }
  bool is_intact() const {
    std::atomic_thread_fence(std::memory_order_acquire);
    return *reinterpret_cast<const volatile uint64_t*>(mapping_.bytes().data()) != 0;
  }
  // Records a use. Returns false if the file is gone, and must be opened again.
  bool renew();

 private:
  std::string path_;
  Mapping mapping_;
  Time next_renewal_;
};

}  // namespace gpuivfpq
