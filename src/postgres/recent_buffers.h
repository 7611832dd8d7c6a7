// Remembers in which shared buffers this backend last found the pages of indexes and tables. That
// saves a search many lookups in the buffer table, with their locks and cache misses. It also tells
// the search where to prefetch.
//
// What is remembered may be stale, or belong to another page, so nothing has to invalidate it.
// The functions raise PostgreSQL errors directly.
#pragma once

#include <cstddef>
#include <span>

#include "postgres/server.h"

namespace gpuivfpq::pg {

// Does what ReadBuffer does.
Buffer read_recent_buffer(Relation relation, BlockNumber block);

// Returns the shared buffer that probably holds a block, or InvalidBuffer. It looks nothing up.
Buffer recent_buffer(Relation relation, BlockNumber block);

// Returns the memory that probably holds a block, or nothing. It is neither pinned nor locked, so
// it serves only as an address to prefetch.
std::span<const std::byte> probable_page(Relation index, BlockNumber block);

}  // namespace gpuivfpq::pg
