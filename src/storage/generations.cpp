#include "storage/generations.h"

#include "storage/wal_record.h"

extern "C" {
#include <storage/indexfsm.h>
}

namespace gpuivfpq {

GenerationLock::GenerationLock(Relation index, LOCKMODE mode) : index_(index), mode_(mode) {
  ItemPointerSet(&tid_, kMetaBlock, FirstOffsetNumber);
  pg::call([&] { LockTuple(index_, &tid_, mode_); });
}

GenerationLock::~GenerationLock() {
  if (!pg::aborting()) UnlockTuple(index_, &tid_, mode_);
}

Meta read_meta(Relation index) {
  const LockedPage page(index, kMetaBlock, BUFFER_LOCK_SHARE);
  return decode_meta(contents_of<StoredMetaPage>(page.page()).meta);
}

void change_meta(Relation index, const std::function<void(MetaPage&)>& change) {
  const LockedPage page(index, kMetaBlock, BUFFER_LOCK_EXCLUSIVE);
  WalRecord record(index);
  auto& stored = contents_of<StoredMetaPage>(record.edit(page));
  MetaPage contents{decode_meta(stored.meta), stored.directory};
  change(contents);
  encode_meta(contents, stored);
  record.finish();
}

LockedPage take_page(Relation index) {
  const Meta meta = read_meta(index);
  while (meta.last_generation > kFirstGeneration) {
    const BlockNumber block = pg::call([&] { return GetFreeIndexPage(index); });
    if (block == InvalidBlockNumber) break;
    if (block == kMetaBlock || block >= pg::block_count(index)) continue;
    // The caller may hold a stripe's root, so waiting for an arbitrary page could deadlock.
    std::optional<LockedPage> page = LockedPage::try_lock(index, block);
    if (page && meta.has_retired(contents_of<PageTag>(page->page()))) return std::move(*page);
  }
  return LockedPage::extend(index);
}

void recycle_pages(Relation index) {
  const Meta meta = read_meta(index);
  const BlockNumber blocks = pg::block_count(index);
  for (BlockNumber block = kMetaBlock + 1; block < blocks; ++block) {
    pg::poll();
    const PageTag tag = contents_of<PageTag>(LockedPage(index, block, BUFFER_LOCK_SHARE).page());
    if (meta.has_retired(tag)) pg::call([&] { RecordFreeIndexPage(index, block); });
  }
  pg::call([&] { IndexFreeSpaceMapVacuum(index); });
}

}  // namespace gpuivfpq
