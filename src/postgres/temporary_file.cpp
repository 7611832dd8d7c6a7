#include "postgres/temporary_file.h"

#include <utility>

#include "postgres/guard.h"

extern "C" {
#include <storage/fd.h>
}

namespace gpuivfpq::pg {

TemporaryFile::~TemporaryFile() {
  // A process that exits closes its temporary files itself.
  if (file_ >= 0 && !proc_exit_inprogress) FileClose(file_);
}

uint64_t TemporaryFile::append(std::span<const std::byte> bytes) {
  call([&] {
    if (file_ < 0) file_ = OpenTemporaryFile(true);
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
