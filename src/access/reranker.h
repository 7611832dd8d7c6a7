// Reads table rows for a scan, and applies the ORDER BY operator itself to them.
//
// What it holds is PostgreSQL's: close() releases it at the end of a scan, and an abort otherwise.
#pragma once

#include <optional>

#include "engine/rows.h"
#include "postgres/server.h"
#include "search/distance.h"

namespace gpuivfpq {

class Reranker {
 public:
  // Allocates in the current memory context.
  explicit Reranker(IndexScanDesc scan);

  // Takes the scan's current query, detoasted once for all rows. Returns nothing if it is NULL.
  std::optional<Datum> restart();
  // Nothing if no version of the row is visible to the scan.
  std::optional<Distance> measure(RowId id);
  void close();

 private:
  void open();
  Datum indexed_value(bool& null);

  IndexScanDesc scan_;
  MemoryContext scan_memory_;
  MemoryContext query_memory_ = nullptr;
  MemoryContext row_memory_ = nullptr;
  std::optional<Datum> query_;
  IndexFetchTableData* fetch_ = nullptr;
  TupleTableSlot* slot_ = nullptr;
  // For an index on an expression.
  IndexInfo* info_ = nullptr;
  EState* executor_ = nullptr;
};

}  // namespace gpuivfpq
