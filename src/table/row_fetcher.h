// Fetches the table rows that an index's entries name.
//
// It raises PostgreSQL errors directly. It holds resources of PostgreSQL's: close() releases them,
// or else an abort does.
#pragma once

#include <array>

#include "engine/rows.h"
#include "storage/known_blocks.h"
#include "table/block_prefetcher.h"

namespace gpuivfpq {

class RowFetcher {
 public:
  RowFetcher(Relation table, Relation index) : table_(table), index_(index), blocks_(table) {}

  // The current memory context must last until close().
  void open();

  // Puts the first member of the row's HOT chain that the snapshot sees in the slot.
  bool fetch(RowId id, Snapshot snapshot);
  // Fetches the last such member, for a snapshot that can see several.
  bool fetch_last(RowId id, Snapshot snapshot);
  // Releases the page of the last fetch. If that found a row, the slot keeps a copy of it, but
  // values that were taken from the slot become invalid.
  void unpin();

  // Starts to bring a row's page from the disk, or else the row into the processor's cache. The
  // second takes a few further calls.
  void prefetch(RowId id);
  // Starts to bring a row's page from the disk.
  void prefetch_page(RowId id);
  uint64_t pages_prefetched() const { return pages_.started(); }

  TupleTableSlot* slot() const { return slot_; }
  void close();

 private:
  void pin_heap_page(BlockNumber block);

  Relation table_;
  Relation index_;
  KnownBlocks blocks_;
  BlockPrefetcher pages_;
  IndexFetchTableData* fetch_ = nullptr;
  TupleTableSlot* slot_ = nullptr;
  ItemPointerData tid_{};
  bool more_ = false;   // whether the chain may go on after tid_
  bool found_ = false;  // whether the last fetch found a row

  // The latest prefetched rows, whose line pointers are on their way to the processor's cache.
  struct Prefetched {
    const char* page = nullptr;
    const ItemIdData* line = nullptr;
  };
  std::array<Prefetched, 4> prefetched_{};
  size_t prefetches_ = 0;
};

}  // namespace gpuivfpq
