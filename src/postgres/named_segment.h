// DSM segments that are found by name, and last as long as the server. PostgreSQL has a registry of
// those from 17 on. Before that, a file holds each one's handle.
#pragma once

#include <cstddef>

namespace gpuivfpq::pg {

// Maps the segment for the life of this process, and sets `found` to whether it existed before.
//
// Call this once for each name in a process, while holding AddinShmemInitLock. It raises PostgreSQL
// errors directly.
void* attach_named_segment(const char* name, size_t size, bool& found);

}  // namespace gpuivfpq::pg
