#include "search/reranker.h"

#include "catalog/vector_column.h"
#include "postgres/guard.h"

namespace gpuivfpq {

Reranker::Reranker(Relation table, Relation index, Snapshot snapshot, MemoryContext memory)
    : table_(table), snapshot_(snapshot), rows_(table, index), toast_(table, memory) {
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
  if (id != fetched_) fetched_ = rows_.fetch(id, snapshot_) ? id : kNoRow;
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

void Reranker::prefetch(RowId id) {
  pg::call([&] { rows_.prefetch(id); });
}

std::optional<Datum> Reranker::vector(RowId id) {
  return pg::call([&] { return fetch_row(id) ? read_vector() : std::nullopt; });
}

std::optional<Distance> Reranker::distance(RowId id, std::optional<Datum> query) {
  return pg::call([&]() -> std::optional<Distance> {
    if (!fetch_row(id)) return std::nullopt;
    if (!query) return Distance::null();

    MemoryContext before = MemoryContextSwitchTo(row_memory_);
    const std::optional<Datum> value = read_vector();
    const Distance distance =
        value ? Distance(DatumGetFloat8(FunctionCall2(&operator_, *value, *query)))
              : Distance::null();
    MemoryContextSwitchTo(before);
    MemoryContextReset(row_memory_);
    return distance;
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
