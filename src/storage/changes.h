// Changes to a built index. One to a list is a generic WAL record that holds a data page together
// with its directory page, so that no change can exist without the clock that announces it.
#pragma once

#include <functional>

#include "storage/index_file.h"

namespace gpuivfpq {

void insert_row(const IndexFile& file, uint32_t list, const Entry& row);

// For an index that does not know its dimension yet. Returns the one that holds, which a
// concurrent insert may have set first.
uint32_t fix_dimensions(const IndexFile& file, uint32_t dimensions);

struct Removal {
  uint64_t removed = 0;
  uint64_t kept = 0;
};

// Shows every stored row to `is_dead`, with no lock held, and frees the slots of those that are.
Removal remove_rows(const IndexFile& file, BufferAccessStrategy strategy,
                    const std::function<bool(RowId)>& is_dead);

}  // namespace gpuivfpq
