#include "table/row_fetcher.h"

#include "postgres/recent_buffers.h"
#include "postgres/row_id.h"
#include "storage/locked_page.h"

extern "C" {
#include <access/heapam.h>
#include <storage/buf_internals.h>
}

namespace gpuivfpq {
namespace {

// A backend remembers the buffers of only so many of a table's blocks. In a larger table it seldom
// comes back to a page, and what it remembers would not stay in the processor's cache.
constexpr BlockNumber kRememberedBlocks = 1 << 16;

}  // namespace

void RowFetcher::open() {
  fetch_ = table_index_fetch_begin(table_);
  slot_ = table_slot_create(table_, nullptr);
}

// heapam_index_fetch_tuple skips its lookup in the buffer table if xs_cbuf already holds the block.
// It then skips pruning the page too, so that is done here.
void RowFetcher::pin_heap_page(BlockNumber block) {
  Buffer& pinned = reinterpret_cast<IndexFetchHeapData*>(fetch_)->xs_cbuf;
  if (pinned != InvalidBuffer && BufferGetBlockNumber(pinned) == block) return;
  table_index_fetch_reset(fetch_);
  pinned = pg::read_recent_buffer(table_, block);
  heap_page_prune_opt(table_, pinned);
}

bool RowFetcher::fetch(RowId id, Snapshot snapshot) {
  tid_ = to_tid(id);
  const BlockNumber block = ItemPointerGetBlockNumberNoCheck(&tid_);
  // Another kind of table may number its rows in any way.
  if (tid_.ip_posid == InvalidOffsetNumber || (pg::is_heap(table_) && !blocks_.has(block))) {
    ereport(ERROR, (errcode(ERRCODE_INDEX_CORRUPTED),
                    errmsg("index \"%s\" is damaged: its table has no place for row (%u,%u)",
                           RelationGetRelationName(index_), block, tid_.ip_posid),
                    errhint("%s", kReindexHint)));
  }
  if (pg::is_heap(table_) && block < kRememberedBlocks) pin_heap_page(block);
  more_ = false;
  found_ = table_index_fetch_tuple(fetch_, &tid_, snapshot, slot_, &more_, nullptr);
  if (found_) return true;
  if (pg::is_past_threshold(snapshot) && pg::is_heap(table_)) {
    // The row may have been pruned although this snapshot needs it.
    const Buffer buffer = reinterpret_cast<IndexFetchHeapData*>(fetch_)->xs_cbuf;
    LockBuffer(buffer, BUFFER_LOCK_SHARE);
    pg::test_for_old_snapshot(snapshot, table_, BufferGetPage(buffer));
    LockBuffer(buffer, BUFFER_LOCK_UNLOCK);
  }
  return false;
}

// The step that finds no further member spoils the slot, so the last one is fetched again. The
// page stays pinned meanwhile, and so cannot be pruned.
bool RowFetcher::fetch_last(RowId id, Snapshot snapshot) {
  if (!fetch(id, snapshot)) return false;
  ItemPointerData last = slot_->tts_tid;
  while (more_ && table_index_fetch_tuple(fetch_, &tid_, snapshot, slot_, &more_, nullptr))
    last = slot_->tts_tid;
  found_ = table_tuple_fetch_row_version(table_, &last, SnapshotAny, slot_);
  return found_;
}

void RowFetcher::unpin() {
  if (found_) {
    ExecMaterializeSlot(slot_);
  } else {
    ExecClearTuple(slot_);
  }
  table_index_fetch_reset(fetch_);
}

// The buffer is neither pinned nor locked, so its line pointer may be anything. It serves only as
// an address to prefetch, which cannot fail.
void RowFetcher::prefetch(RowId id) {
  const ItemPointerData tid = to_tid(id);
  const BlockNumber block = ItemPointerGetBlockNumberNoCheck(&tid);
  if (!pg::is_heap(table_) || !blocks_.surely_has(block) || tid.ip_posid > MaxHeapTuplesPerPage)
    return;
  Prefetched& oldest = prefetched_[prefetches_++ % prefetched_.size()];
  if (oldest.page != nullptr) {
    const char* row = oldest.page + oldest.line->lp_off % BLCKSZ;
    __builtin_prefetch(row);
    __builtin_prefetch(row + PG_CACHE_LINE_SIZE / 2);
  }
  oldest = {};
  Buffer buffer = block < kRememberedBlocks ? pg::recent_buffer(table_, block) : InvalidBuffer;
  if (buffer == InvalidBuffer) buffer = pages_.prefetch_now(table_, block);
  if (buffer <= InvalidBuffer) return;  // not in shared buffers
  const auto* page = static_cast<const PageHeaderData*>(BufferGetBlock(buffer));
  oldest = {reinterpret_cast<const char*>(page), page->pd_linp + tid.ip_posid - 1};
  __builtin_prefetch(page);
  __builtin_prefetch(oldest.line);
  __builtin_prefetch(GetBufferDescriptor(buffer - 1), 1);
}

void RowFetcher::prefetch_page(RowId id) {
  const ItemPointerData tid = to_tid(id);
  const BlockNumber block = ItemPointerGetBlockNumberNoCheck(&tid);
  if (pg::is_heap(table_) && blocks_.has(block)) pages_.prefetch(table_, block);
}

void RowFetcher::close() {
  ExecDropSingleTupleTableSlot(slot_);
  table_index_fetch_end(fetch_);
}

}  // namespace gpuivfpq
