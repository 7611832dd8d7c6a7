#include "search/reranker.h"

#include <algorithm>
#include <array>

#include "catalog/vector_column.h"
#include "postgres/guard.h"

extern "C" {
#include <utils/spccache.h>
}

namespace gpuivfpq {
namespace {

// Upper bound on the rows in a batch, whatever effective_io_concurrency allows.
constexpr size_t kLargestBatch = 64;

}  // namespace

Reranker::Reranker(Relation table, Relation index, Snapshot snapshot, MemoryContext memory)
    : table_(table),
      snapshot_(snapshot),
      column_(index->rd_index->indkey.values[0]),
      misses_(RecentMisses::of(RelationGetRelid(table))),
      rows_(table, index),
      toast_(table, memory) {
  pg::call([&] {
    MemoryContext before = MemoryContextSwitchTo(memory);
    const Oid type = index->rd_opcintype[0];
    fmgr_info(get_opcode(get_opfamily_member(index->rd_opfamily[0], type, type, kDistanceStrategy)),
              &operator_);
    row_memory_ = AllocSetContextCreate(memory, "gpuivfpq row", ALLOCSET_DEFAULT_SIZES);
    rows_.open();
    vector_.open(index, rows_.slot());
    MemoryContextSwitchTo(before);
  });
}

bool Reranker::fetch_row(RowId id) {
  if (id != fetched_)
    fetched_ = misses_.watch([&] { return rows_.fetch(id, snapshot_); }) ? id : kNoRow;
  return fetched_ != kNoRow;
}

std::optional<Datum> Reranker::read_vector() {
  bool null = false;
  const Datum value = vector_.get(null);
  return null ? std::nullopt : std::optional(toast_.fetch(value));
}

TupleTableSlot* Reranker::fetch(RowId id) {
  return pg::call([&] { return fetch_row(id); }) ? rows_.slot() : nullptr;
}

TupleTableSlot* Reranker::fetch_without_vector(RowId id) {
  toast_.note_unneeded_value();
  return fetch(id);
}

std::optional<Datum> Reranker::vector(RowId id) {
  return pg::call([&] { return fetch_row(id) ? read_vector() : std::nullopt; });
}

// A HOT chain that is older than the index may hold several vectors, of which the index has the
// last.
bool Reranker::holds_last_version() const {
  bool copied = false;
  return !HeapTupleIsHotUpdated(ExecFetchSlotHeapTuple(rows_.slot(), false, &copied));
}

// Only a heap is known never to change the vector of a TID. Under old_snapshot_threshold, a
// snapshot does not keep its rows from being removed.
bool Reranker::is_cacheable(Relation table) {
  return pg::is_heap(table) && !pg::has_old_snapshot_threshold();
}

std::optional<Datum> Reranker::cacheable_vector(RowId id) {
  if (!is_cacheable(table_)) return std::nullopt;
  return pg::call(
      [&] { return fetch_row(id) && holds_last_version() ? read_vector() : std::nullopt; });
}

std::optional<Distance> Reranker::distance(RowId id, std::optional<Datum> query) {
  return pg::call([&]() -> std::optional<Distance> {
    if (!fetch_row(id)) return std::nullopt;
    if (!query) return Distance::null();

    MemoryContext before = MemoryContextSwitchTo(row_memory_);
    const std::optional<Datum> value = read_vector();
    MemoryContextSwitchTo(before);
    if (value) return Distance(apply_operator(*value, *query));
    MemoryContextReset(row_memory_);
    return Distance::null();
  });
}

double Reranker::apply_operator(Datum vector, Datum query) {
  MemoryContext before = MemoryContextSwitchTo(row_memory_);
  const double distance = DatumGetFloat8(FunctionCall2(&operator_, vector, query));
  MemoryContextSwitchTo(before);
  MemoryContextReset(row_memory_);
  return distance;
}

Distance Reranker::distance_between(Datum vector, Datum query) {
  return Distance(pg::call([&] { return apply_operator(vector, query); }));
}

void Reranker::unpin() {
  pg::call([&] { rows_.unpin(); });
}

// A batch is the row that is needed now, and as many more as effective_io_concurrency says.
size_t Reranker::most_prefetched() {
  if (!most_prefetched_) {
    const size_t ahead =
        pg::call([&] { return get_tablespace_io_concurrency(table_->rd_rel->reltablespace); });
    most_prefetched_ = ahead == 0 ? 0 : std::min(ahead + 1, kLargestBatch);
  }
  return *most_prefetched_;
}

void Reranker::prefetch(RowId id) {
  if (most_prefetched() > 0) pg::call([&] { rows_.prefetch(id); });
}

// Only the rows say where their TOASTed vectors are, so this waits for the rows' pages.
void Reranker::prefetch_vectors(std::span<const RowId> ids) {
  std::array<varatt_external, kLargestBatch> pointers{};
  size_t count = 0;
  for (const RowId id : ids) {
    if (!fetch_row(id)) continue;
    bool null = false;
    const Datum value = slot_getattr(rows_.slot(), column_, &null);
    if (const auto pointer = null ? std::nullopt : toast_.pointer_of(value))
      pointers[count++] = *pointer;
  }
  toast_.prefetch(std::span(pointers).first(count));
}

void Reranker::prefetch_batch(std::span<const RowId> ids, Parts parts) {
  if (ids.size() < 2) return;  // A single read has nothing to overlap with.
  // In a serializable transaction, a look at a row that is not needed could cause a conflict.
  const bool vectors = parts == Parts::kRowsAndVectors && column_ != 0 && toast_.missed_lately() &&
                       !IsolationIsSerializable();
  pg::call([&] {
    if (misses_.any()) {
      for (const RowId id : ids) rows_.prefetch_page(id);
    }
    if (vectors) prefetch_vectors(ids);
  });
}

void Reranker::close() {
  pg::call([&] {
    toast_.close();
    vector_.close();
    rows_.close();
    MemoryContextDelete(row_memory_);
  });
}

}  // namespace gpuivfpq
