#include "postgres/temporary_file.h"

#include <utility>

#include "postgres/guard.h"

extern "C" {
#include <commands/tablespace.h>
}

namespace gpuivfpq::pg {

TemporaryFile::~TemporaryFile() {
  if (owner_ != nullptr) UnregisterResourceReleaseCallback(on_release, this);
  if (file_ >= 0) FileClose(file_);
}

void TemporaryFile::open() {
  RegisterResourceReleaseCallback(on_release, this);
  owner_ = CurrentResourceOwner;
  PrepareTempTablespaces();
  file_ = OpenTemporaryFile(false);
}

// The owner closes the file. Under SPI, an abort gets to that before it frees the scan's memory.
void TemporaryFile::on_release(ResourceReleasePhase /*phase*/, bool /*commit*/, bool /*top_level*/,
                               void* argument) {
  auto* self = static_cast<TemporaryFile*>(argument);
  if (CurrentResourceOwner == self->owner_) self->file_ = -1;
}

uint64_t TemporaryFile::append(std::span<const std::byte> bytes) {
  call([&] {
    if (owner_ == nullptr) open();
    char* data = const_cast<char*>(reinterpret_cast<const char*>(bytes.data()));
    if (FileWrite(file_, data, bytes.size(), size_, WAIT_EVENT_BUFFILE_WRITE) !=
        std::ssize(bytes)) {
      ereport(ERROR, (errcode_for_file_access(),
                      errmsg("could not write to file \"%s\": %m", FilePathName(file_))));
    }
  });
  return std::exchange(size_, size_ + bytes.size());
}

void TemporaryFile::read(uint64_t offset, std::span<std::byte> bytes) const {
  call([&] {
    char* data = reinterpret_cast<char*>(bytes.data());
    if (FileRead(file_, data, bytes.size(), offset, WAIT_EVENT_BUFFILE_READ) != std::ssize(bytes)) {
      ereport(ERROR, (errcode_for_file_access(),
                      errmsg("could not read from file \"%s\": %m", FilePathName(file_))));
    }
  });
}

}  // namespace gpuivfpq::pg
