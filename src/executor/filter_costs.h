// How many pages a scan may spend on rows that its filter rejects, before it finds the passing rows
// in the way that a query without the index would. Together the two then read at most three times
// what that query does, plus 1,000 pages.
#pragma once

#include "postgres/server.h"
#include "search/row_filter.h"

namespace gpuivfpq {

// A query may spend this much, however little the other way costs.
inline constexpr double kFreePages = 500;

// These are in page reads: taking a row from a B-tree, and one from any other index. The latter
// goes through a TIDBitmap, which hashes and sorts its pages. That takes twice as long as this
// says, but unlike the tests it cannot suffer from an estimate that is too high, nor from rows that
// lie far from the query.
inline constexpr double kBtreeRowCost = 0.02;
inline constexpr double kBitmapRowCost = 0.1;

// Finding one of many sorted keys in a B-tree.
inline constexpr double kKeyCost = 0.5;

// Returns the pages that looking up so many keys reads, beyond those that hold their rows.
inline double descent_pages(double keys) { return pg::kMergesArrayKeys ? 0 : 2.5 * keys; }

// `pages` is what the other way reads. Vectors that lie in their rows have those pages read once
// more, to be ranked.
inline double allowed_waste(double pages, bool toasted) { return pages * (toasted ? 1.5 : 0.75); }

}  // namespace gpuivfpq
