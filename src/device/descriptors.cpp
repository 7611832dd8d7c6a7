#include "device/descriptors.h"

#include <sys/stat.h>

#include <algorithm>
#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "postgres/guard.h"

namespace gpuivfpq {
namespace {

// CUDA does not say how many descriptors it needs. This many are kept free while it starts.
constexpr size_t kRoomToStart = 64;
// And this many afterwards, for those that it opens as it works.
constexpr size_t kRoomToWork = 16;

// A closed descriptor's number is soon reused, so its file is noted too.
struct Descriptor {
  int number;
  dev_t device;
  ino_t inode;

  bool operator==(const Descriptor&) const = default;
};

std::vector<Descriptor> held;  // by CUDA
size_t reported = 0;           // to PostgreSQL

std::optional<Descriptor> describe(int number) {
  struct stat file {};
  if (fstat(number, &file) != 0) return std::nullopt;
  return Descriptor{number, file.st_dev, file.st_ino};
}

// The listing has a descriptor of its own, which is closed again before the others are described.
std::vector<Descriptor> open_descriptors() {
  std::vector<int> numbers;
  std::error_code error;
  for (std::filesystem::directory_iterator entry("/proc/self/fd", error), end; entry != end;
       entry.increment(error))
    numbers.push_back(std::stoi(entry->path().filename()));
  std::vector<Descriptor> descriptors;
  for (const int number : numbers) {
    if (const std::optional<Descriptor> open = describe(number)) descriptors.push_back(*open);
  }
  return descriptors;
}

size_t needed() { return held.empty() ? 0 : held.size() + kRoomToWork; }

void make_room() {
  release_closed_descriptors();
  const size_t wanted = held.size() + kRoomToStart;
  pg::call([&] {
    while (reported < wanted && AcquireExternalFD()) ++reported;
  });
  if (reported >= wanted) return;
  release_closed_descriptors();
  throw EngineError(EngineError::Kind::kUnavailable,
                    "too few file descriptors are left for CUDA: raise max_files_per_process, or "
                    "the limit on open files");
}

// These descriptors are open already, so they are reported even beyond PostgreSQL's allowance.
void report_all_but(const std::vector<Descriptor>& before) {
  for (const Descriptor& descriptor : open_descriptors()) {
    if (std::ranges::find(before, descriptor) == before.end()) held.push_back(descriptor);
  }
  release_closed_descriptors();
  pg::call([] {
    for (; reported < needed(); ++reported) ReserveExternalFD();
  });
}

}  // namespace

void report_descriptors_of(const std::function<void()>& call) {
  make_room();
  const std::vector<Descriptor> before = open_descriptors();
  try {
    call();
  } catch (const std::exception&) {
    // The driver keeps its descriptors even if it finds no usable card.
    report_all_but(before);
    throw;
  }
  report_all_but(before);
}

void release_closed_descriptors() {
  std::erase_if(held, [](const Descriptor& known) { return describe(known.number) != known; });
  for (; reported > needed(); --reported) ReleaseExternalFD();
}

}  // namespace gpuivfpq
