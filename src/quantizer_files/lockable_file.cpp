#include "quantizer_files/lockable_file.h"

#include <fcntl.h>
#include <sys/file.h>
#include <unistd.h>

#include <system_error>
#include <utility>

#include "postgres/guard.h"

namespace gpuivfpq {

// Unlike OpenTransientFile, these calls raise no error when the process has many files open.
LockableFile::LockableFile(std::string path, IfMissing if_missing) : path_(std::move(path)) {
  const int flags = O_RDWR | O_CLOEXEC | (if_missing == IfMissing::kCreate ? O_CREAT : 0);
  descriptor_ = pg::call([&] {
    ReserveExternalFD();
    return BasicOpenFile(path_.c_str(), flags);
  });
  if (descriptor_ >= 0) return;
  ReleaseExternalFD();  // leaves errno alone
  fail("open");
}

// Closing the descriptor would not release the lock while the file is mapped.
LockableFile::~LockableFile() {
  if (locked_) flock(descriptor_, LOCK_UN);
  close(descriptor_);
  ReleaseExternalFD();
}

void LockableFile::fail(const char* action) const {
  const int error = errno;
  throw std::system_error(error, std::generic_category(),
                          format("could not %s file \"%s\"", action, path_.c_str()));
}

struct stat LockableFile::status() const {
  struct stat result {};
  if (fstat(descriptor_, &result) != 0) fail("stat");
  return result;
}

// The inode is compared because NFS renames a file that is in use, instead of unlinking it.
bool LockableFile::try_lock() {
  if (flock(descriptor_, LOCK_EX | LOCK_NB) != 0) {
    if (errno != EWOULDBLOCK && errno != EINTR) fail("lock");
    return false;
  }
  locked_ = true;
  struct stat named {};
  return stat(path_.c_str(), &named) == 0 && named.st_ino == status().st_ino;
}

bool LockableFile::read(std::span<std::byte> bytes, size_t offset) const {
  const ssize_t count = pread(descriptor_, bytes.data(), bytes.size(), offset);
  if (count < 0) fail("read");
  return static_cast<size_t>(count) == bytes.size();
}

void LockableFile::write(std::span<const std::byte> bytes, size_t offset) {
  while (!bytes.empty()) {
    errno = ENOSPC;  // in case nothing is written, and yet no error is set
    const ssize_t count = pwrite(descriptor_, bytes.data(), bytes.size(), offset);
    if (count < 0 && errno == EINTR) continue;
    if (count <= 0) fail("write");
    bytes = bytes.subspan(count);
    offset += count;
  }
}

void LockableFile::resize(size_t size) {
  if (ftruncate(descriptor_, size) != 0) fail("resize");
}

void LockableFile::punch_hole(size_t offset) {
  // A file system frees only whole blocks, so the hole reaches past the end.
  (void)fallocate(descriptor_, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, offset, size());
}

void LockableFile::remove() {
  if (!try_remove()) fail("remove");
}

bool LockableFile::try_remove() noexcept { return unlink(path_.c_str()) == 0; }

}  // namespace gpuivfpq
