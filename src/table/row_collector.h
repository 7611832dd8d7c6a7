// Collects sets of a table's rows under the addresses that its indexes know them by. A version that
// a HOT update made is known by the first address of its chain.
#pragma once

#include <functional>

#include "postgres/server.h"
#include "table/row_set.h"

extern "C" {
#include <nodes/tidbitmap.h>
}

namespace gpuivfpq {

// Visits the rows that a snapshot sees.
void scan_table(Relation table, Snapshot snapshot,
                const std::function<void(TupleTableSlot*)>& visit);

// Returns those of them that pass a test.
RowSet passing_rows(Relation table, Snapshot snapshot,
                    const std::function<bool(TupleTableSlot*)>& passes);

// Returns a bitmap's rows. Of a page that it names only as a whole, it keeps those that pass a
// test. The table must be a heap.
RowSet rows_in_bitmap(Relation table, TIDBitmap* bitmap, const std::function<bool(RowId)>& passes);

// Takes the addresses of versions that a live snapshot sees, and returns those of their chains.
RowSet chain_roots(Relation table, const RowSet& versions);

}  // namespace gpuivfpq
