#include "storage/changes.h"

#include <utility>
#include <vector>

#include "storage/generations.h"
#include "storage/wal_record.h"

extern "C" {
#include <storage/indexfsm.h>
}

namespace gpuivfpq {
namespace {

// Changes one page of a list, while it holds an exclusive lock on the root of the list's stripe.
//
// That lock keeps other writers from the list's leaf too, so the leaf is not held while the caller
// locks the data page. Thus the root is the only page that is held while an unchecked link is
// followed, and a damaged link cannot cause a deadlock.
class ListChange {
 public:
  ListChange(const IndexFile& file, uint32_t list)
      : file_(file),
        place_(file.meta().place_of(list)),
        root_page_(file.lock_root(place_.stripe, BUFFER_LOCK_EXCLUSIVE)),
        record_(file.relation()),
        root_(contents_of<DirectoryPage>(record_.edit(root_page_))),
        entry_(read_entry()),
        coded_(list < file.meta().shape.lists) {}

  // Returns a copy of the list's entry, which finish() stores.
  ListEntry& entry() { return entry_; }
  Page edit(const LockedPage& page, int flags = 0) { return record_.edit(page, flags); }

  void finish(BlockNumber block, DataPage& data) {
    if (block != entry_.changed) {
      entry_.other_version = entry_.version;
      entry_.changed = block;
    }
    data.version = entry_.version = ++root_.clock;
    if (place_.in_root()) return store_entry(root_);
    const LockedPage page = file_.lock_leaf(root_, place_.ordinal, BUFFER_LOCK_EXCLUSIVE);
    auto& leaf = contents_of<DirectoryPage>(record_.edit(page));
    leaf.clock = root_.links().clocks[place_.ordinal - 1] = root_.clock;
    store_entry(leaf);
  }

 private:
  ListEntry read_entry() const {
    if (place_.in_root()) return root_.entries[place_.slot];
    const LockedPage leaf = file_.lock_leaf(root_, place_.ordinal, BUFFER_LOCK_SHARE);
    return contents_of<DirectoryPage>(leaf.page()).entries[place_.slot];
  }

  // Completes the WAL record too.
  void store_entry(DirectoryPage& directory) {
    const ListEntry before = std::exchange(directory.entries[place_.slot], entry_);
    if (coded_) {
      root_.coded_rows += entry_.rows - before.rows;
      root_.coded_pages += entry_.pages - before.pages;
    }
    record_.finish();
  }

  const IndexFile& file_;
  EntryPlace place_;
  LockedPage root_page_;
  WalRecord record_;
  DirectoryPage& root_;
  ListEntry entry_;
  bool coded_;
};

struct UsedSlot {
  uint32_t slot;
  RowId id;
};

// The page was unlocked after `dead` was read. Those slots still hold the same rows, because only
// VACUUM frees slots, and only one VACUUM runs at a time.
void free_slots(const IndexFile& file, uint32_t list, BlockNumber block,
                const std::vector<UsedSlot>& dead) {
  const RowLayout layout = file.meta().layout(list);
  ListChange change(file, list);
  const LockedPage page = file.lock_data(list, block, BUFFER_LOCK_EXCLUSIVE);
  auto& data = contents_of<DataPage>(change.edit(page));
  if (data.live == layout.capacity()) data.next_free = std::exchange(change.entry().free, block);
  for (const UsedSlot& used : dead) layout.set_id(data.rows.data(), used.slot, kNoRow);
  data.live -= dead.size();
  change.entry().rows -= dead.size();
  change.finish(block, data);
}

// Appends the page's rows to `slots`, and returns the page's list. It appends nothing unless the
// page is a data page of the current generation.
uint32_t read_used_slots(const IndexFile& file, const LockedPage& page,
                         std::vector<UsedSlot>& slots) {
  const auto [kind, generation] = contents_of<PageTag>(page.page());
  if (generation != file.meta().generation && generation >= kFirstGeneration &&
      generation <= file.meta().last_generation)
    return 0;
  // A page stays new if a crash came between extending the file and logging the page.
  if (PageIsNew(page.page()) || kind == PageKind::kDirectory || kind == PageKind::kBlob) return 0;
  const DataPage& data = file.check_data(page);
  const RowLayout layout = file.meta().layout(data.list);
  for (uint32_t slot = 0; slot < data.used; ++slot) {
    const RowId id = layout.id(data.rows.data(), slot);
    if (id != kNoRow) slots.push_back({slot, id});
  }
  if (slots.size() != data.live) file.corrupt(page.block(), "its count of rows is wrong");
  return data.list;
}

}  // namespace

Clock insert_row(const IndexFile& file, uint32_t list, const Entry& row) {
  const RowLayout layout = file.meta().layout(list);
  ListChange change(file, list);
  ListEntry& entry = change.entry();
  const bool grows = entry.free == InvalidBlockNumber;
  const LockedPage page =
      grows ? take_page(file.relation()) : file.lock_data(list, entry.free, BUFFER_LOCK_EXCLUSIVE);
  DataPage& data = grows ? start_data_page(change.edit(page, GENERIC_XLOG_FULL_IMAGE), page.block(),
                                           file.meta().generation, list, entry)
                         : contents_of<DataPage>(change.edit(page));
  if (data.live == layout.capacity()) file.corrupt(page.block(), "a full page is listed as free");
  if (data.live < data.used && data.count_live(layout) != data.live) {
    file.corrupt(page.block(), "its count of rows is wrong");
  }
  if (data.live < data.used && file.meta().counts_refills()) ++data.refills;
  add_row(data, entry, layout, row);
  change.finish(page.block(), data);
  return entry.version;
}

uint32_t set_dimensions_once(const IndexFile& file, uint32_t dimensions) {
  change_meta(file.relation(), [&](MetaPage& page) {
    if (page.meta.dimensions == 0) page.meta.dimensions = dimensions;
    dimensions = page.meta.dimensions;
  });
  return dimensions;
}

// Reads the pages in block order. It misses no dead row, because rows never move, and a page that
// is added meanwhile holds only new rows.
VacuumCounts remove_rows(const IndexFile& file, BufferAccessStrategy strategy,
                         const std::function<bool(RowId)>& is_dead) {
  Relation index = file.relation();
  const BlockNumber blocks = pg::block_count(index);
  VacuumCounts removal;
  std::vector<UsedSlot> slots;
  for (BlockNumber block = kMetaBlock + 1; block < blocks; ++block) {
    pg::call([] { pg::pause_vacuum(); });
    slots.clear();
    uint32_t list = 0;
    bool retired = false;
    {
      const LockedPage page(index, block, BUFFER_LOCK_SHARE, MAIN_FORKNUM, strategy);
      retired = file.meta().has_retired(contents_of<PageTag>(page.page()));
      list = read_used_slots(file, page, slots);
    }
    if (retired) pg::call([&] { RecordFreeIndexPage(index, block); });
    removal.kept += std::erase_if(slots, [&](const UsedSlot& row) { return !is_dead(row.id); });
    removal.removed += slots.size();
    if (!slots.empty()) free_slots(file, list, block, slots);
  }
  pg::call([&] { IndexFreeSpaceMapVacuum(index); });
  return removal;
}

}  // namespace gpuivfpq
