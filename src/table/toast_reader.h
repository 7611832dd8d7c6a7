// Fetches a table's out-of-line values through one scan of its TOAST index. PostgreSQL opens the
// TOAST table, its index and a scan anew for each value. Between values, this pins no page.
//
// It raises PostgreSQL errors directly. It holds resources of PostgreSQL's: close() releases them,
// or else an abort does.
#pragma once

#include <optional>
#include <span>

#include "postgres/server.h"
#include "table/block_prefetcher.h"
#include "table/recent_misses.h"

namespace gpuivfpq::pg {

class ToastReader {
 public:
  ToastReader(Relation table, MemoryContext memory)
      : table_(table), parent_(memory), misses_(&RecentMisses::of(table->rd_rel->reltoastrelid)) {}

  // Returns an equal varlena, valid until the next call. It may be compressed, or be the argument.
  Datum fetch(Datum value);

  // Returns whether this backend has lately had to read the table's values from the file.
  bool missed_lately() const { return misses_->any(); }
  // A value that need not be read counts as a hit, or else the last miss would never be forgotten.
  void note_unneeded_value() { misses_->note_hit(); }
  // Returns nothing unless the value lies in the table's TOAST table.
  std::optional<varatt_external> pointer_of(Datum value) const;
  // Looks the values up in the TOAST index, and starts to read their chunks. Until the next call,
  // fetch() need not look them up again.
  void prefetch(std::span<const varatt_external> pointers);
  uint64_t pages_prefetched() const { return leaves_.started() + chunk_pages_.started(); }

  // Releases the locks too. The reader may be used again afterwards.
  void close();

 private:
  struct Location {
    Oid value;
    std::span<ItemPointerData> chunks;  // empty if the index does not list the expected number
  };

  void open_for(size_t values);
  Location look_up(const varatt_external& pointer);
  Location locate(const varatt_external& pointer);
  bool copy_chunk(Oid value, int32 number, std::span<char>& bytes) const;
  bool read_chunks(const Location& location, std::span<char> bytes);
  bool read_value(const varatt_external& pointer);

  Relation table_;
  MemoryContext parent_;
  RecentMisses* misses_;
  BlockPrefetcher leaves_;
  BlockPrefetcher chunk_pages_;

  // These are set while the reader is open.
  MemoryContext memory_ = nullptr;
  SnapshotData snapshot_{};
  Relation* indexes_ = nullptr;
  int index_count_ = 0;
  SysScanDesc scan_ = nullptr;
  size_t looked_up_ = 0;
  std::span<Location> prefetched_;
  varlena* value_ = nullptr;
};

}  // namespace gpuivfpq::pg
