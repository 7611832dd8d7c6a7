#include "storage/page_sink.h"

#include "postgres/progress.h"
#include "storage/generations.h"
#include "storage/wal_record.h"

namespace gpuivfpq {
namespace {

BlockNumber edit_unlogged(const LockedPage& page, const PageSink::Edit& edit) {
  pg::call([&] { MarkBufferDirty(page.buffer()); });
  edit(page.page(), page.block());
  return page.block();
}

BlockNumber edit_logged(Relation index, const LockedPage& page, int flags,
                        const PageSink::Edit& edit) {
  WalRecord record(index);
  edit(record.edit(page, flags), page.block());
  record.finish();
  return page.block();
}

}  // namespace

void NewFile::start() {
  if (add([](Page page, BlockNumber /*block*/) { initialize<StoredMetaPage>(page); }) !=
      kMetaBlock) {
    pg::fail(ERRCODE_INTERNAL_ERROR,
             format("index \"%s\" already contains data", RelationGetRelationName(index())));
  }
}

BlockNumber NewFile::add(const Edit& edit) {
  if (unused_ == 0 && expected_ > 0) {
    unused_ = pg::call([&] { return pg::add_pages(index(), fork_, expected_, next_); });
  }
  if (expected_ > 0) --expected_;
  if (unused_ == 0) return edit_unlogged(LockedPage::extend(index(), fork_), edit);
  --unused_;
  change(next_, edit);
  return next_++;
}

void NewFile::change(BlockNumber block, const Edit& edit) {
  edit_unlogged(LockedPage(index(), block, BUFFER_LOCK_EXCLUSIVE, fork_), edit);
}

void NewFile::finish(const MetaPage& meta) {
  change(kMetaBlock, [&](Page page, BlockNumber /*block*/) {
    encode_meta(meta, contents_of<StoredMetaPage>(page));
  });
  if (!RelationNeedsWAL(index()) && fork_ != INIT_FORKNUM) return;
  pg::call([&] {
    constexpr BlockNumber kBlocksAtOnce = 1024;
    const BlockNumber blocks = RelationGetNumberOfBlocksInFork(index(), fork_);
    for (BlockNumber first = 0; first < blocks; first += kBlocksAtOnce) {
      if (fork_ == MAIN_FORKNUM) pg::report_progress(first, blocks);
      log_newpage_range(index(), fork_, first, Min(blocks, first + kBlocksAtOnce), true);
    }
  });
}

BlockNumber LiveFile::add(const Edit& edit) {
  return edit_logged(index(), take_page(index()), GENERIC_XLOG_FULL_IMAGE, edit);
}

void LiveFile::change(BlockNumber block, const Edit& edit) {
  edit_logged(index(), LockedPage(index(), block, BUFFER_LOCK_EXCLUSIVE), 0, edit);
}

}  // namespace gpuivfpq
