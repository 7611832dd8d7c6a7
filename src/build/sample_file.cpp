#include "build/sample_file.h"

#include "postgres/guard.h"

extern "C" {
#include <commands/tablespace.h>
}

namespace gpuivfpq {
namespace {

// A BufFile is not used, because it would read megabytes in pieces of 8 kB.
class SampleFile final : public SpillFile {
 public:
  SampleFile()
      : file_(pg::call([] {
          PrepareTempTablespaces();
          return OpenTemporaryFile(false);
        })) {}
  SampleFile(const SampleFile&) = delete;
  SampleFile& operator=(const SampleFile&) = delete;
  ~SampleFile() override {
    if (!pg::aborting()) FileClose(file_);
  }

  void write(uint64_t offset, std::span<const std::byte> bytes) override {
    transfer(FileWrite, "write", offset, {const_cast<std::byte*>(bytes.data()), bytes.size()},
             WAIT_EVENT_BUFFILE_WRITE);
  }
  void read(uint64_t offset, std::span<std::byte> bytes) override {
    transfer(FileRead, "read", offset, bytes, WAIT_EVENT_BUFFILE_READ);
  }

 private:
  template <class Call>
  void transfer(Call call, const char* verb, uint64_t offset, std::span<std::byte> bytes,
                uint32 wait_event) {
    pg::call([&] {
      for (size_t done = 0; done < bytes.size();) {
        errno = 0;
        const auto moved = call(file_, reinterpret_cast<char*>(&bytes[done]),
                                static_cast<int>(bytes.size() - done),
                                static_cast<off_t>(offset + done), wait_event);
        if (moved <= 0) {
          ereport(ERROR, (errcode_for_file_access(),
                          errmsg("could not %s the training sample in file \"%s\": %m", verb,
                                 FilePathName(file_))));
        }
        done += moved;
      }
    });
  }

  File file_;
};

}  // namespace

std::unique_ptr<SpillFile> open_sample_file() { return std::make_unique<SampleFile>(); }

// Half is left for the other files of this process.
size_t sample_file_limit() {
  return temp_file_limit < 0 ? SIZE_MAX : (static_cast<size_t>(temp_file_limit) << 10) / 2;
}

}  // namespace gpuivfpq
