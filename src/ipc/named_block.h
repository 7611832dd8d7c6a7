// Small blocks of shared memory that any process can find by name, with no space reserved for them
// at the server's start.
#pragma once

#include <cstddef>

namespace gpuivfpq {

// Returns the block, and sets `found` to whether it existed before. If not, the caller must
// initialize it. Returns null if the main shared memory has a block of that name but another size.
//
// Call this once for each name in a process, while holding AddinShmemInitLock. It raises PostgreSQL
// errors directly.
void* attach_named_block(const char* name, size_t size, bool& found);

}  // namespace gpuivfpq
