// Reads table rows for a search, and applies the index's own distance operator to them.
//
// It holds resources of PostgreSQL's: close() releases them, or else an abort does.
#pragma once

#include <optional>
#include <span>

#include "postgres/distance.h"
#include "search/row_source.h"
#include "table/recent_misses.h"
#include "table/row_fetcher.h"
#include "table/row_vector.h"
#include "table/toast_reader.h"

namespace gpuivfpq {

class Reranker final : public RowSource {
 public:
  Reranker(Relation table, Relation index, Snapshot snapshot, MemoryContext memory);

  // Returns whether the GPU may cache any of this table's vectors.
  static bool is_cacheable(Relation table);

  Relation table() const { return table_; }
  Snapshot snapshot() const { return snapshot_; }

  // Returns a slot that holds the row's visible version, or null if it has none. The slot is valid
  // until another row is read.
  TupleTableSlot* fetch(RowId id);
  // The same, for a row that was ranked without reading its vector from the table.
  TupleTableSlot* fetch_without_vector(RowId id);
  bool is_visible(RowId id) override { return fetch_without_vector(id) != nullptr; }
  std::optional<Datum> vector(RowId id) override;
  std::optional<Datum> cacheable_vector(RowId id) override;
  std::optional<Distance> distance(RowId id, std::optional<Datum> query) override;
  Distance distance_between(Datum vector, Datum query) override;
  // Releases the table page that was read last. The slot keeps its row, but values that were taken
  // from it become invalid.
  void unpin();

  void prefetch(RowId id) override;
  size_t prefetch_limit() override {
    return misses_.any() || toast_.missed_lately() ? most_prefetched() : 0;
  }
  void prefetch_batch(std::span<const RowId> ids, Parts parts) override;
  uint64_t pages_prefetched() const { return rows_.pages_prefetched() + toast_.pages_prefetched(); }

  void close();

 private:
  size_t most_prefetched();

  // These raise PostgreSQL errors directly.
  bool fetch_row(RowId id);
  std::optional<Datum> read_vector();
  bool holds_last_version() const;
  double apply_operator(Datum vector, Datum query);
  void prefetch_vectors(std::span<const RowId> ids);

  Relation table_;
  Snapshot snapshot_;
  AttrNumber column_;  // the vector's column, or 0 for an expression
  RecentMisses& misses_;
  std::optional<size_t> most_prefetched_;
  RowFetcher rows_;
  RowId fetched_ = kNoRow;  // the visible row that the slot holds
  RowVector vector_;
  pg::ToastReader toast_;
  FmgrInfo operator_{};
  MemoryContext row_memory_ = nullptr;
};

}  // namespace gpuivfpq
