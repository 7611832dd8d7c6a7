#include "storage/changes.h"

#include <utility>
#include <vector>

#include "storage/generations.h"
#include "storage/record.h"

extern "C" {
#include <storage/indexfsm.h>
}

namespace gpuivfpq {
namespace {

// A change to one page of a list, under the list's directory page.
class ListChange {
 public:
  ListChange(const IndexFile& file, uint32_t list)
      : stripe_(file.lock_stripe(list % file.meta().stripes, BUFFER_LOCK_EXCLUSIVE)),
        record_(file.relation()),
        directory_(contents_of<DirectoryPage>(record_.edit(stripe_))),
        entry_(directory_.entries[list / file.meta().stripes]),
        before_(entry_),
        coded_(list < file.meta().shape.lists) {}

  ListEntry& entry() { return entry_; }
  Page edit(const LockedPage& page, int flags = 0) { return record_.edit(page, flags); }

  void finish(BlockNumber block, DataPage& data) {
    if (block != entry_.changed) {
      entry_.other_version = entry_.version;
      entry_.changed = block;
    }
    data.version = entry_.version = ++directory_.clock;
    if (coded_) {
      directory_.coded_rows += entry_.rows - before_.rows;
      directory_.coded_pages += entry_.pages - before_.pages;
    }
    record_.finish();
  }

 private:
  LockedPage stripe_;
  Record record_;
  DirectoryPage& directory_;
  ListEntry& entry_;
  ListEntry before_;
  bool coded_;
};

struct Occupant {
  uint32_t slot;
  RowId id;
};

// Only VACUUM frees slots, and one runs at a time, so these still hold the rows that were seen.
void free_slots(const IndexFile& file, uint32_t list, BlockNumber block,
                const std::vector<Occupant>& dead) {
  const RowLayout layout = file.meta().layout(list);
  ListChange change(file, list);
  const LockedPage page = file.lock_data(list, block, BUFFER_LOCK_EXCLUSIVE);
  auto& data = contents_of<DataPage>(change.edit(page));
  if (data.live == layout.capacity()) data.next_free = std::exchange(change.entry().free, block);
  for (const Occupant& occupant : dead) layout.set_id(data.rows.data(), occupant.slot, kNoRow);
  data.live -= dead.size();
  change.entry().rows -= dead.size();
  change.finish(block, data);
}

// Returns the page's list, having added its rows. Other kinds of page have none, nor do other
// generations.
uint32_t read_occupants(const IndexFile& file, const LockedPage& page,
                        std::vector<Occupant>& occupants) {
  const auto [kind, generation] = contents_of<PageTag>(page.page());
  if (generation != file.meta().generation && generation >= 1 && generation <= file.meta().newest)
    return 0;
  // A page stays new if a crash came between extending the file and logging the page.
  if (PageIsNew(page.page()) || kind == PageKind::kDirectory || kind == PageKind::kBlob) return 0;
  const DataPage& data = file.check_data(page);
  const RowLayout layout = file.meta().layout(data.list);
  for (uint32_t slot = 0; slot < data.used; ++slot) {
    const RowId id = layout.id(data.rows.data(), slot);
    if (id != kNoRow) occupants.push_back({slot, id});
  }
  if (occupants.size() != data.live) file.corrupt(page.block(), "its count of rows is wrong");
  return data.list;
}

}  // namespace

void insert_row(const IndexFile& file, uint32_t list, const Entry& row) {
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
  add_row(data, entry, layout, row);
  change.finish(page.block(), data);
}

uint32_t fix_dimensions(const IndexFile& file, uint32_t dimensions) {
  change_meta(file.relation(), [&](MetaPage& page) {
    if (page.meta.dimensions == 0) page.meta.dimensions = dimensions;
    dimensions = page.meta.dimensions;
  });
  return dimensions;
}

// Goes in the order of the file. Rows never move, and a page added meanwhile holds only new ones.
Removal remove_rows(const IndexFile& file, BufferAccessStrategy strategy,
                    const std::function<bool(RowId)>& is_dead) {
  Relation index = file.relation();
  const BlockNumber blocks = pg::block_count(index);
  Removal removal;
  std::vector<Occupant> occupants;
  for (BlockNumber block = kMetaBlock + 1; block < blocks; ++block) {
    pg::call([] { pg::pause_vacuum(); });
    occupants.clear();
    uint32_t list = 0;
    bool retired = false;
    {
      const LockedPage page(index, block, BUFFER_LOCK_SHARE, MAIN_FORKNUM, strategy);
      retired = file.meta().has_retired(contents_of<PageTag>(page.page()));
      list = read_occupants(file, page, occupants);
    }
    if (retired) pg::call([&] { RecordFreeIndexPage(index, block); });
    removal.kept += std::erase_if(occupants, [&](const Occupant& row) { return !is_dead(row.id); });
    removal.removed += occupants.size();
    if (!occupants.empty()) free_slots(file, list, block, occupants);
  }
  pg::call([&] { IndexFreeSpaceMapVacuum(index); });
  return removal;
}

}  // namespace gpuivfpq
