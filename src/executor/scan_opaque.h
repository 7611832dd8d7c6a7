// The state of one of the access method's scans, which a batch node reaches through an Index Scan.
#pragma once

#include "executor/expected_search.h"
#include "search/search.h"

namespace gpuivfpq {

struct ScanOpaque {
  MemoryContext memory;      // lasts until amendscan, and owns `search`
  MemoryContext key_memory;  // holds the keys' detoasted values while a search starts
  Search* search;            // made by the first fetch, when the scan has its table and snapshot
  bool started;
  const ExpectedSearch* expected;  // set by a batch node for its current row, or null
};

inline ScanOpaque& opaque_of(IndexScanDesc scan) { return *static_cast<ScanOpaque*>(scan->opaque); }

}  // namespace gpuivfpq
