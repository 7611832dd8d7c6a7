// Collects the rows that a B-tree has for some scan keys, without reading the table. Unlike a
// bitmap scan, it needs no sort and can give up early.
#pragma once

#include <optional>
#include <span>

#include "postgres/server.h"
#include "table/row_set.h"

namespace gpuivfpq {

// Returns nothing if there are more than `most` rows. Some may be dead.
std::optional<RowSet> read_btree(Relation table, Relation btree, Snapshot snapshot,
                                 std::span<ScanKeyData> keys, uint64_t most);

// Likewise returns the rows whose first column is equal to an element of the array, by this
// operator.
std::optional<RowSet> look_up_keys(Relation table, Oid btree, Snapshot snapshot, Oid equality,
                                   Datum array, uint64_t most);

}  // namespace gpuivfpq
