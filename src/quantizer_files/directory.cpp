#include "quantizer_files/directory.h"

#include <sys/statvfs.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <ctime>
#include <system_error>
#include <vector>

#include "cache/time.h"
#include "postgres/guard.h"
#include "postgres/settings.h"

extern "C" {
#include <common/file_utils.h>
}

namespace gpuivfpq {
namespace {

using IfMissing = LockableFile::IfMissing;

// With these names, PostgreSQL removes the directory when it starts, and leaves it out of backups.
#define GPUIVFPQ_TEMPORARY_FILES "base/" PG_TEMP_FILES_DIR
constexpr const char* kParent = GPUIVFPQ_TEMPORARY_FILES;
constexpr const char* kDirectory = GPUIVFPQ_TEMPORARY_FILES "/" PG_TEMP_FILE_PREFIX "_gpuivfpq";
constexpr const char* kLedgerName = ".ledger";
// A file is named by the path of its index, with this character for each slash.
constexpr char kSeparator = '-';

// The files take at most this share of the space that would be free without them.
constexpr double kShareOfFreeSpace = 0.25;
// A file is evicted once it has been unused for so long, or for the shorter time if another was
// refused. Files that are in use stay, so indexes that are used in turn do not evict each other.
constexpr time_t kUnusedSeconds = 3600;
constexpr time_t kUnusedSecondsIfFull = 60;

constexpr std::chrono::seconds kSweepInterval(1);
constexpr int kPausePerSweep = 100;  // the pause after a sweep is at least this multiple of it
constexpr std::chrono::milliseconds kLongestEviction(20);
constexpr std::chrono::seconds kLongestWaitForLedger(2);

// The directory's totals, which spare each new file a look at all others. They lie in a file whose
// lock protects them. Every sweep counts afresh, so a process that fails leaves no lasting error.
struct Ledger {
  uint64_t bytes = 0;
  uint64_t refusals = 0;  // since the last sweep
  Time next_sweep;

  static Ledger read(const LockableFile& file) {
    Ledger ledger;
    return file.read(std::as_writable_bytes(std::span(&ledger, 1)), 0) ? ledger : Ledger();
  }
  void write(LockableFile& file) const { file.write(std::as_bytes(std::span(this, 1)), 0); }
};

std::string path_of(const std::string& name) { return std::string(kDirectory) + '/' + name; }

// `used` is what the files take now.
uint64_t most_bytes(uint64_t used) {
  struct statvfs disk {};
  if (statvfs(kDirectory, &disk) != 0) return 0;
  const auto available = static_cast<double>(disk.f_bavail * disk.f_frsize + used);
  return std::min(settings().shared_quantizers_bytes(),
                  static_cast<uint64_t>(kShareOfFreeSpace * available));
}

// PostgreSQL empties a dropped relation's file at once, and unlinks it later.
bool index_is_gone(std::string name) {
  std::ranges::replace(name, kSeparator, '/');
  struct stat status {};
  return stat(name.c_str(), &status) == 0 ? status.st_size == 0 : errno == ENOENT;
}

struct ListedFile {
  std::string name;
  uint64_t bytes;
  time_t last_use;  // 0 if its index is gone
};

// Returns the files, least recently used first.
std::vector<ListedFile> list_files() {
  std::vector<ListedFile> files;
  // If an exception leaves the listing open, the end of the transaction closes it.
  DIR* listing = pg::call([] { return AllocateDir(kDirectory); });
  while (const dirent* entry =
             pg::call([&] { return ReadDirExtended(listing, kDirectory, LOG); })) {
    pg::poll();
    const std::string name = entry->d_name;
    struct stat status {};
    if (name.starts_with('.') || stat(path_of(name).c_str(), &status) != 0) continue;
    files.push_back(
        {name, static_cast<uint64_t>(status.st_size), index_is_gone(name) ? 0 : status.st_mtime});
  }
  pg::call([&] { FreeDir(listing); });
  std::ranges::sort(files, {}, &ListedFile::last_use);
  return files;
}

// Leaves a file that another process is writing or removing.
bool try_evict(const std::string& name) {
  try {
    LockableFile file(path_of(name), IfMissing::kFail);
    if (!file.try_lock()) return false;
    evict(file);
    return true;
  } catch (const std::system_error&) {
    return false;
  }
}

// A query waits for this, so a sweep with much to evict leaves some to the next.
void sweep(Ledger& ledger) {
  const Time began = now();
  const std::vector<ListedFile> files = list_files();
  const Time listed = now();
  ledger.bytes = 0;
  for (const ListedFile& file : files) ledger.bytes += file.bytes;

  const uint64_t most = most_bytes(ledger.bytes);
  const time_t oldest_kept =
      time(nullptr) - (ledger.refusals > 0 ? kUnusedSecondsIfFull : kUnusedSeconds);
  for (const ListedFile& file : files) {
    if ((ledger.bytes <= most && file.last_use >= oldest_kept) || now() > listed + kLongestEviction)
      break;
    if (try_evict(file.name)) ledger.bytes -= file.bytes;
  }
  ledger.refusals = 0;
  ledger.next_sweep =
      now() + std::max<Time::duration>(kSweepInterval, kPausePerSweep * (listed - began));
}

}  // namespace

void sweep_quantizer_files() {
  static Time next_look;
  if (now() < next_look) return;
  next_look = now() + kSweepInterval;
  const std::string path = path_of(kLedgerName);
  if (access(path.c_str(), F_OK) != 0) return;
  try {
    LockableFile file(path, IfMissing::kFail);
    if (now() < Ledger::read(file).next_sweep || !file.try_lock()) return;
    Ledger ledger = Ledger::read(file);
    if (now() >= ledger.next_sweep) sweep(ledger);
    ledger.write(file);
  } catch (const std::system_error& error) {
    pg::report(DEBUG1, format("gpuivfpq could not sweep its shared quantizers: %s", error.what()));
  }
}

std::string prepare_quantizer_path(Relation index) {
  std::array<char, MAXPGPATH> name{};
  pg::call([&] { pg::copy_file_path(index, name.data(), name.size()); });
  std::ranges::replace(name, '/', kSeparator);
  if (access(kDirectory, F_OK) != 0) {
    // If either fails, so does the opening of the file, which reports it.
    (void)MakePGDirectory(kParent);
    (void)MakePGDirectory(kDirectory);
  }
  return path_of(name.data());
}

bool admit(LockableFile& file, size_t size) {
  for (const Time deadline = now() + kLongestWaitForLedger; now() < deadline; pg::sleep(1)) {
    LockableFile ledger_file(path_of(kLedgerName), IfMissing::kCreate);
    if (!ledger_file.try_lock()) continue;
    Ledger ledger = Ledger::read(ledger_file);
    if (now() >= ledger.next_sweep) sweep(ledger);
    const uint64_t most = most_bytes(ledger.bytes);
    const bool fits = ledger.bytes + size <= most;
    if (fits) {
      file.resize(size);
      ledger.bytes += size;
    } else if (size <= most) {
      ++ledger.refusals;
    }
    ledger.write(ledger_file);
    return fits;
  }
  return false;
}

// Readers look at the header after they have read the rest, so it must be cleared before the rest
// turns to zeros. Shortening the file instead would kill them with SIGBUS.
void evict(LockableFile& file) {
  file.remove();
  if (file.size() == 0) return;
  file.write(std::array<std::byte, sizeof(uint64_t)>{}, 0);
  file.punch_hole(kImageHeaderBytes);
}

}  // namespace gpuivfpq
