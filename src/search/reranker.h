// Reads table rows for a search, and applies the index's own distance operator to them.
//
// It holds resources of PostgreSQL's: close() releases them, or else an abort does.
#pragma once

#include <optional>

#include "postgres/distance.h"
#include "table/row_fetcher.h"
#include "table/row_vector.h"
#include "table/toast_reader.h"

namespace gpuivfpq {

class Reranker {
 public:
  Reranker(Relation table, Relation index, Snapshot snapshot, MemoryContext memory);

  Relation table() const { return table_; }
  Snapshot snapshot() const { return snapshot_; }

  // Returns a slot that holds the row's visible version, or null if it has none. The slot is valid
  // until another row is read.
  TupleTableSlot* fetch(RowId id);
  void prefetch(RowId id);
  // Returns the row's indexed vector, valid until the next call; or nothing, if the vector is NULL
  // or the row is not visible.
  std::optional<Datum> vector(RowId id);
  // Returns nothing if the row is not visible. The query is detoasted, or nothing for NULL.
  std::optional<Distance> distance(RowId id, std::optional<Datum> query);
  void close();

 private:
  // These raise PostgreSQL errors directly.
  bool fetch_row(RowId id);
  std::optional<Datum> read_vector();

  Relation table_;
  Snapshot snapshot_;
  RowFetcher rows_;
  RowId fetched_ = kNoRow;  // the visible row that the slot holds
  RowVector vector_;
  pg::ToastReader toast_;
  FmgrInfo operator_{};
  MemoryContext row_memory_ = nullptr;
};

}  // namespace gpuivfpq
