#include "client/quantizer_cache.h"

#include <algorithm>
#include <memory>

#include "cache/time.h"
#include "client/backend_cache.h"
#include "quantizer_files/mapping.h"
#include "quantizer_files/shared_image.h"

namespace gpuivfpq {
namespace {

constexpr size_t kPrivateBytes = size_t{24} << 20;
// Linux allows a process 65,530 mappings by default.
constexpr size_t kMostSharedImages = 8192;
constexpr size_t kSharedImageBytes = 512;  // about what a backend allocates for each
// A backend with a private copy looks this often for a shared one, or for room to make it.
constexpr std::chrono::seconds kSharingInterval(10);

Mapping read_image(const IndexFile& file) {
  const Shape& shape = file.meta().shape;
  Mapping image = Mapping::of_zeros(CpuQuantizer::image_bytes(shape));
  std::byte* next = image.bytes().data();
  file.read_quantizer([&](std::span<const std::byte> piece) {
    next = std::copy(piece.begin(), piece.end(), next);
    return true;
  });
  CpuQuantizer::complete_image(shape, image.bytes().data());
  return image;
}

struct PrivateImage {
  Mapping mapping;
  Time next_sharing;
};

BackendCache<SharedImage> shared_images(kMostSharedImages* kSharedImageBytes);
BackendCache<PrivateImage> private_images(kPrivateBytes);

// Returns null if the backend must use a private copy.
std::shared_ptr<SharedImage> find_shared(const IndexFile& file) {
  if (auto known = shared_images.find(file); known && known->renew()) return known;
  shared_images.erase(file);
  if (const auto copy = private_images.find(file)) {
    if (now() < copy->next_sharing) return nullptr;
    copy->next_sharing = now() + kSharingInterval;
  }
  auto image = SharedImage::open(file, CpuQuantizer::image_bytes(file.meta().shape),
                                 [&] { return read_image(file); });
  if (!image) return nullptr;
  private_images.erase(file);
  shared_images.add(file, image, kSharedImageBytes);
  return image;
}

std::shared_ptr<PrivateImage> find_private(const IndexFile& file) {
  if (auto known = private_images.find(file)) return known;
  const size_t bytes = CpuQuantizer::image_bytes(file.meta().shape);
  private_images.make_room(file, bytes);
  auto image =
      std::make_shared<PrivateImage>(PrivateImage{read_image(file), now() + kSharingInterval});
  private_images.add(file, image, bytes);
  return image;
}

}  // namespace

void with_cpu_quantizer(const IndexFile& file,
                        const std::function<void(const CpuQuantizer&)>& use) {
  const Shape& shape = file.meta().shape;
  while (const auto shared = find_shared(file)) {
    use(CpuQuantizer(shape, shared->data()));
    if (shared->is_intact()) return;
    pg::poll();
  }
  use(CpuQuantizer(shape, find_private(file)->mapping.bytes().data()));
}

void release_private_quantizer(const IndexFile& file) { private_images.erase(file); }

}  // namespace gpuivfpq
