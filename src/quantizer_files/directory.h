// The directory of the files through which backends share quantizers, and its bound on their bytes.
// docs/design.md, "Shared quantizers", gives the rules.
#pragma once

#include <chrono>
#include <cstddef>
#include <string>

#include "postgres/server.h"
#include "quantizer_files/lockable_file.h"

namespace gpuivfpq {

// A file starts with a header in this many bytes. Its first word is zero unless the file is whole.
inline constexpr size_t kImageHeaderBytes = 4096;
// A process that uses a file sets its modification time this often, which keeps it from eviction.
inline constexpr std::chrono::seconds kRenewalInterval(10);

// Evicts the files of dropped indexes, those that are long unused, and any beyond the bound. It
// returns at once unless a sweep is due, and a fault of the file system raises no error.
void sweep_quantizer_files();

// The functions below throw std::system_error.

// Returns the path of an index's file, and creates the directory if need be.
std::string prepare_quantizer_path(Relation index);
// Gives an empty file, which the caller has locked, its size. Returns false if there is no room.
bool admit(LockableFile& file, size_t size);
// Removes a file that the caller has locked. Its space is freed even while others have it mapped.
void evict(LockableFile& file);

}  // namespace gpuivfpq
