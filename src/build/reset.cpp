#include "build/reset.h"

#include <utility>
#include <vector>

#include "client/eviction.h"
#include "storage/generations.h"
#include "storage/index_file.h"
#include "storage/index_writer.h"
#include "storage/training_reason.h"
#include "table/indexed_vectors.h"

namespace gpuivfpq {
namespace {

constexpr size_t kBufferBytes = size_t{32} << 10;

bool holds_live_vector(Relation table, Relation index) {
  SnapshotData not_dead{};
  pg::call([&] { InitNonVacuumableSnapshot(not_dead, GlobalVisTestFor(table)); });
  return holds_vector(table, index, &not_dead);
}

// Coded rows become uncoded ones. Dead rows are copied too, because a standby may still see them.
void copy_rows(const IndexFile& from, uint32_t list, IndexWriter& to) {
  const ListEntry entry = from.read_entry(list);
  if (entry.rows == 0) return;
  const uint32_t coded_lists = from.meta().shape.lists;
  const uint32_t target = to.meta().codeless_list(
      list < coded_lists ? RowKind::kUncoded : static_cast<RowKind>(list - coded_lists));
  const RowLayout layout = from.meta().layout(list);
  std::vector<Word> words(layout.words());
  DataPage page{};
  for (ListCursor cursor(list, entry); !cursor.done();) {
    cursor.step(from, [&](const DataPage& locked) { page = locked; });
    for (uint32_t slot = 0; slot < page.used; ++slot) {
      const Entry row = layout.read(page.rows.data(), slot);
      if (row.id == kNoRow) continue;
      for (size_t i = 0; i < words.size(); ++i) words[i] = row.word(i);
      to.add(target, {.id = row.id, .words = words.data()});
    }
  }
}

// The caller holds the GenerationLock exclusively, and afterwards calls recycle_pages().
void write_untrained_generation(Relation index, uint32_t dimensions) {
  const IndexFile from(index);
  Meta base = first_generation(from.meta().metric, from.meta().words);
  base.nonce = from.meta().nonce;
  change_meta(index, [&](MetaPage& page) {
    base.generation = base.last_generation = ++page.meta.last_generation;
  });
  LiveFile pages(index);
  IndexWriter writer(pages, base, {}, kBufferBytes);
  for (uint32_t list = 0; list < from.meta().all_lists(); ++list) copy_rows(from, list, writer);
  writer.finish_lists(dimensions);
  change_meta(index, [&](MetaPage& page) { page = writer.page(); });
}

}  // namespace

bool reset_if_no_vector_lives(Relation table, Relation index) {
  // A wrong dimension is usually a mistake, which is reported without waiting for any lock.
  if (holds_live_vector(table, index)) return false;
  // This lock keeps out VACUUM, and any training, which would publish the old dimension again.
  const Oid table_id = RelationGetRelid(table);
  pg::call([&] { LockRelationOid(table_id, ShareUpdateExclusiveLock); });
  const bool was_trained = read_meta(index).trained();
  bool dead = false;
  {
    const GenerationLock lock(index, ExclusiveLock);
    dead = !holds_live_vector(table, index);
    if (dead && was_trained) {
      write_untrained_generation(index, 0);
    } else if (dead) {
      change_meta(index, [](MetaPage& page) { page.meta.dimensions = 0; });
    }
  }
  const bool untrained = dead && was_trained;
  if (untrained) recycle_pages(index);
  pg::call([&] { UnlockRelationOid(table_id, ShareUpdateExclusiveLock); });
  if (untrained) evict_earlier_generations(IndexFile(index));
  return dead;
}

bool untrain_if_due(Relation index) {
  if (const IndexFile file(index); !should_untrain(file, file.summarize())) return false;
  // Cost-based delays stop here, so that no insert waits for a sleeping process.
  const bool throttled = std::exchange(VacuumCostActive, false);
  bool due = false;
  {
    const GenerationLock lock(index, ExclusiveLock);
    const IndexFile file(index);
    due = should_untrain(file, file.summarize());
    if (due) write_untrained_generation(index, file.meta().dimensions);
  }
  VacuumCostActive = throttled;
  if (!due) return false;
  recycle_pages(index);
  evict_earlier_generations(IndexFile(index));
  return true;
}

}  // namespace gpuivfpq
