// Prefetches leaves of a TOAST table's index. A B-tree scan cannot name a leaf without waiting for
// it, so this descends through the inner pages by itself.
#pragma once

#include <span>

#include "postgres/server.h"
#include "table/block_prefetcher.h"

namespace gpuivfpq::pg {

// Starts to read the leaf that lists each value's chunks. A concurrent split may make it choose a
// wrong leaf, which costs only time. This raises PostgreSQL errors directly.
void prefetch_toast_leaves(Relation index, std::span<const varatt_external> values,
                           BlockPrefetcher& leaves);

}  // namespace gpuivfpq::pg
