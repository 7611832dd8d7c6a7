#include "quantizer_files/shared_image.h"

#include <fcntl.h>

#include <algorithm>
#include <system_error>
#include <type_traits>

#include "postgres/build_id.h"
#include "postgres/settings.h"

extern "C" {
#include <storage/pg_shmem.h>
}

namespace gpuivfpq {
namespace {

// A process waits for another's writing this long, plus the time at this rate.
constexpr std::chrono::seconds kShortestWait(5);
constexpr size_t kSlowBytesPerSecond = size_t{20} << 20;
constexpr long kPollMilliseconds = 5;
constexpr size_t kBytesBetweenPolls = size_t{2} << 20;
// After a fault of the file system, a process writes no image for this long.
constexpr std::chrono::seconds kPauseAfterFault(10);

// Says exactly which image a file holds.
struct Header {
  uint64_t whole = 1;
  BuildId build;  // the image's layout is that of the library which wrote it
  uint64_t server_start;
  uint64_t size;
  IndexKey key;

  bool operator==(const Header&) const = default;
};
static_assert(std::has_unique_object_representations_v<Header>);

// A crash can take an index back, so that its next training reuses a key, and the files outlive a
// crash if remove_temp_files_after_crash is off. PostgreSQL draws this handle at random each time
// that it creates its shared memory.
uint64_t server_start() { return static_cast<PGShmemHeader*>(UsedShmemSegAddr)->dsm_control; }

Header header_for(const IndexFile& index, size_t size) {
  static const BuildId build = build_id();
  return {.build = build, .server_start = server_start(), .size = size, .key = index.key()};
}

bool holds(const LockableFile& file, const Header& wanted) {
  Header header{};
  return file.read(std::as_writable_bytes(std::span(&header, 1)), 0) && header == wanted &&
         file.size() == kImageHeaderBytes + wanted.size;
}

// The header goes last, so no process maps a part of an image. Nobody has the file mapped before
// then, so removing it frees its space.
bool try_write(LockableFile& file, const Header& header, const SharedImage::ImageMaker& make) {
  try {
    if (admit(file, kImageHeaderBytes + header.size)) {
      const Mapping image = make();
      for (size_t done = 0; done < header.size; done += kBytesBetweenPolls) {
        pg::poll();
        file.write(image.bytes().subspan(done, std::min(kBytesBetweenPolls, header.size - done)),
                   kImageHeaderBytes + done);
      }
      file.write(std::as_bytes(std::span(&header, 1)), 0);
      return true;
    }
  } catch (...) {
    file.try_remove();  // a second exception would hide the first, which may be a cancel
    throw;
  }
  file.remove();
  return false;
}

// The process that locks an empty file writes it. A file that holds anything else is of another
// generation, or its writer has died.
std::shared_ptr<SharedImage> map_or_write(const IndexFile& index, const Header& header,
                                          const SharedImage::ImageMaker& make, bool may_write) {
  const Time deadline =
      now() + kShortestWait + std::chrono::seconds(header.size / kSlowBytesPerSecond);
  while (now() < deadline) {
    const std::string path = prepare_quantizer_path(index.relation());
    LockableFile file(
        path, may_write ? LockableFile::IfMissing::kCreate : LockableFile::IfMissing::kFail);
    if (!holds(file, header)) {
      if (!may_write) return nullptr;
      if (!file.try_lock()) {
        pg::sleep(kPollMilliseconds);
        continue;
      }
      if (file.size() == 0) {
        if (!try_write(file, header, make)) return nullptr;
      } else if (!holds(file, header)) {
        index.require_current();  // a reader of an old generation must not evict the new one
        evict(file);
        continue;
      }
    }
    return std::make_shared<SharedImage>(
        path, Mapping::of_file(file.descriptor(), kImageHeaderBytes + header.size));
  }
  return nullptr;
}

}  // namespace

std::shared_ptr<SharedImage> SharedImage::open(const IndexFile& index, size_t size,
                                               const ImageMaker& make) {
  static Time paused_until;
  if (kImageHeaderBytes + size > settings().shared_quantizers_bytes()) return nullptr;
  const bool may_write = now() >= paused_until;
  try {
    return map_or_write(index, header_for(index, size), make, may_write);
  } catch (const std::system_error& error) {
    if (paused_until == Time()) {
      pg::report(LOG, format("gpuivfpq cannot share the quantizer of index \"%s\": %s",
                             index.name(), error.what()));
    }
    if (may_write) paused_until = now() + kPauseAfterFault;
    return nullptr;
  }
}

bool SharedImage::renew() {
  if (!is_intact()) return false;
  if (now() < next_renewal_) return true;
  next_renewal_ = now() + kRenewalInterval;
  return utimensat(AT_FDCWD, path_.c_str(), nullptr, 0) == 0 || errno != ENOENT;
}

}  // namespace gpuivfpq
