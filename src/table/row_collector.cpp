#include "table/row_collector.h"

#include <array>

#include "postgres/bitmap_reader.h"
#include "postgres/guard.h"
#include "postgres/row_id.h"
#include "storage/known_blocks.h"

extern "C" {
#include <access/heapam.h>
}

namespace gpuivfpq {
namespace {

RowId row_at(BlockNumber block, OffsetNumber offset) { return RowId{block} << 16 | offset; }

// Maps the versions on one heap page to their chains. It raises PostgreSQL errors directly.
class PageRoots {
 public:
  // The buffer must be pinned and not locked, and the version visible to a live snapshot.
  RowId root_of(Buffer buffer, RowId version) {
    const ItemPointerData tid = to_tid(version);
    const BlockNumber block = ItemPointerGetBlockNumber(&tid);
    const OffsetNumber offset = ItemPointerGetOffsetNumber(&tid);
    if (block != block_) {
      LockBuffer(buffer, BUFFER_LOCK_SHARE);
      heap_get_root_tuples(BufferGetPage(buffer), roots_.data());
      LockBuffer(buffer, BUFFER_LOCK_UNLOCK);
      block_ = block;
    }
    if (roots_[offset - 1] == InvalidOffsetNumber)
      elog(ERROR, "no HOT chain leads to row (%u,%u)", block, offset);
    return row_at(block, roots_[offset - 1]);
  }

 private:
  BlockNumber block_ = InvalidBlockNumber;
  std::array<OffsetNumber, MaxHeapTuplesPerPage> roots_{};
};

OffsetNumber last_offset(Relation table, KnownBlocks& blocks, BlockNumber block) {
  if (!blocks.has(block)) return 0;
  const Buffer buffer = ReadBuffer(table, block);
  LockBuffer(buffer, BUFFER_LOCK_SHARE);
  const OffsetNumber last = PageGetMaxOffsetNumber(BufferGetPage(buffer));
  UnlockReleaseBuffer(buffer);
  return last;
}

}  // namespace

void scan_table(Relation table, Snapshot snapshot,
                const std::function<void(TupleTableSlot*)>& visit) {
  TupleTableSlot* slot = pg::call([&] { return table_slot_create(table, nullptr); });
  TableScanDesc scan = pg::call([&] { return table_beginscan(table, snapshot, 0, nullptr); });
  while (pg::call([&] { return table_scan_getnextslot(scan, ForwardScanDirection, slot); })) {
    pg::poll();
    visit(slot);
  }
  pg::call([&] {
    ExecDropSingleTupleTableSlot(slot);
    table_endscan(scan);
  });
}

RowSet passing_rows(Relation table, Snapshot snapshot,
                    const std::function<bool(TupleTableSlot*)>& passes) {
  RowSet rows;
  PageRoots roots;
  scan_table(table, snapshot, [&](TupleTableSlot* slot) {
    if (!passes(slot)) return;
    RowId id = to_row_id(&slot->tts_tid);
    const auto* held = reinterpret_cast<const BufferHeapTupleTableSlot*>(slot);
    if (pg::is_heap(table) && HeapTupleIsHeapOnly(held->base.tuple))
      id = pg::call([&] { return roots.root_of(held->buffer, id); });
    rows.add(id);
  });
  return rows;
}

RowSet rows_in_bitmap(Relation table, TIDBitmap* bitmap, const std::function<bool(RowId)>& passes) {
  RowSet rows;
  KnownBlocks blocks(table);
  pg::BitmapReader page;
  pg::call([&] { page.begin(bitmap); });
  while (pg::call([&] { return page.next(); })) {
    pg::poll();
    for (const OffsetNumber offset : page.offsets()) rows.add(row_at(page.block(), offset));
    if (!page.lossy()) continue;
    const OffsetNumber last = pg::call([&] { return last_offset(table, blocks, page.block()); });
    for (OffsetNumber offset = FirstOffsetNumber; offset <= last; ++offset) {
      if (passes(row_at(page.block(), offset))) rows.add(row_at(page.block(), offset));
    }
  }
  pg::call([&] { page.end(); });
  return rows;
}

RowSet chain_roots(Relation table, const RowSet& versions) {
  if (!pg::is_heap(table)) return versions;
  RowSet rows;
  PageRoots roots;
  Buffer buffer = InvalidBuffer;
  for (RowSet::Cursor cursor(versions); !cursor.done();) {
    pg::poll();
    const RowId version = cursor.next();
    rows.add(pg::call([&] {
      buffer = ReleaseAndReadBuffer(buffer, table, version >> 16);
      return roots.root_of(buffer, version);
    }));
  }
  if (buffer != InvalidBuffer) pg::call([&] { ReleaseBuffer(buffer); });
  return rows;
}

}  // namespace gpuivfpq
