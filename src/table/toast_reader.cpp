#include "table/toast_reader.h"

#include <algorithm>
#include <cstring>
#include <utility>

#include "table/toast_leaves.h"

extern "C" {
#include <access/heaptoast.h>
#include <utils/fmgroids.h>
}

namespace gpuivfpq::pg {
namespace {

// The columns of a TOAST table. Its index has the first two.
constexpr AttrNumber kValueColumn = 1;
constexpr AttrNumber kNumberColumn = 2;
constexpr AttrNumber kBytesColumn = 3;
// The locks are released after this many values, so that a command on the TOAST table does not wait
// for the end of a long read.
constexpr size_t kValuesAtOnce = 64;

ScanKeyData key_for(Oid value) {
  ScanKeyData key;
  ScanKeyInit(&key, kValueColumn, BTEqualStrategyNumber, F_OIDEQ, ObjectIdGetDatum(value));
  return key;
}

template <class T>
std::span<T> allocate(MemoryContext memory, size_t count) {
  return {static_cast<T*>(MemoryContextAlloc(memory, count * sizeof(T))), count};
}

}  // namespace

// Makes ready to look up so many values under the same locks.
void ToastReader::open_for(size_t values) {
  if (looked_up_ + values > kValuesAtOnce) close();
  looked_up_ += values;
  if (scan_ != nullptr) return;
  if (memory_ == nullptr)
    memory_ = AllocSetContextCreate(parent_, "gpuivfpq TOAST", ALLOCSET_DEFAULT_SIZES);
  MemoryContext before = MemoryContextSwitchTo(memory_);
  Relation chunks = table_open(table_->rd_rel->reltoastrelid, AccessShareLock);
  const int valid = toast_open_indexes(chunks, AccessShareLock, &indexes_, &index_count_);
  set_toast_snapshot(snapshot_);
  ScanKeyData key = key_for(InvalidOid);
  scan_ = systable_beginscan_ordered(chunks, indexes_[valid], &snapshot_, 1, &key);
  MemoryContextSwitchTo(before);
}

// The index scan runs to its end, and then holds no pin.
ToastReader::Location ToastReader::look_up(const varatt_external& pointer) {
  const size_t size = VARATT_EXTERNAL_GET_EXTSIZE(pointer);
  const auto chunks =
      allocate<ItemPointerData>(memory_, (size + TOAST_MAX_CHUNK_SIZE - 1) / TOAST_MAX_CHUNK_SIZE);
  MemoryContext before = MemoryContextSwitchTo(memory_);
  ScanKeyData key = key_for(pointer.va_valueid);
  index_rescan(scan_->iscan, &key, 1, nullptr, 0);
  size_t found = 0;
  for (; const ItemPointerData* tid = index_getnext_tid(scan_->iscan, ForwardScanDirection);
       ++found) {
    if (found < chunks.size()) chunks[found] = *tid;
  }
  MemoryContextSwitchTo(before);
  return {pointer.va_valueid, chunks.first(found == chunks.size() ? found : 0)};
}

ToastReader::Location ToastReader::locate(const varatt_external& pointer) {
  const auto known = std::ranges::find(prefetched_, pointer.va_valueid, &Location::value);
  if (known != prefetched_.end()) return *known;
  open_for(1);
  return look_up(pointer);
}

// Moves the slot's chunk to the front of `bytes`, and shortens that. Returns false if it is not the
// expected chunk: nothing has kept VACUUM from reusing its TID since the index gave it.
bool ToastReader::copy_chunk(Oid value, int32 number, std::span<char>& bytes) const {
  TupleTableSlot* chunk = scan_->slot;
  slot_getallattrs(chunk);
  const auto* piece = DatumGetPointer(chunk->tts_values[kBytesColumn - 1]);
  if (DatumGetObjectId(chunk->tts_values[kValueColumn - 1]) != value ||
      DatumGetInt32(chunk->tts_values[kNumberColumn - 1]) != number ||
      chunk->tts_isnull[kBytesColumn - 1] || VARATT_IS_EXTERNAL(piece) ||
      VARATT_IS_COMPRESSED(piece) || VARSIZE_ANY_EXHDR(piece) > bytes.size())
    return false;
  std::memcpy(bytes.data(), VARDATA_ANY(piece), VARSIZE_ANY_EXHDR(piece));
  bytes = bytes.subspan(VARSIZE_ANY_EXHDR(piece));
  return true;
}

// Returns whether the value's chunks were all there, in order.
bool ToastReader::read_chunks(const Location& location, std::span<char> bytes) {
  IndexFetchTableData* fetch = scan_->iscan->xs_heapfetch;
  int32 number = 0;
  for (ItemPointerData tid : location.chunks) {
    bool more = false;
    if (!table_index_fetch_tuple(fetch, &tid, &snapshot_, scan_->slot, &more, nullptr) ||
        !copy_chunk(location.value, number++, bytes))
      break;
    pgstat_count_heap_fetch(scan_->irel);
  }
  ExecClearTuple(scan_->slot);
  table_index_fetch_reset(fetch);
  return bytes.empty();
}

// Puts the value in value_. Returns whether it is whole.
bool ToastReader::read_value(const varatt_external& pointer) {
  const Location location = locate(pointer);
  const size_t size = VARATT_EXTERNAL_GET_EXTSIZE(pointer);
  if (value_ != nullptr) pfree(std::exchange(value_, nullptr));
  value_ = static_cast<varlena*>(MemoryContextAlloc(memory_, VARHDRSZ + size));
  if (VARATT_EXTERNAL_IS_COMPRESSED(pointer)) {
    SET_VARSIZE_COMPRESSED(value_, VARHDRSZ + size);
  } else {
    SET_VARSIZE(value_, VARHDRSZ + size);
  }
  return read_chunks(location, {VARDATA(value_), size});
}

std::optional<varatt_external> ToastReader::pointer_of(Datum value) const {
  const auto* stored = DatumGetPointer(value);
  if (!VARATT_IS_EXTERNAL_ONDISK(stored) || !is_heap(table_)) return std::nullopt;
  varatt_external pointer{};
  std::memcpy(&pointer, VARDATA_EXTERNAL(stored), sizeof pointer);
  if (pointer.va_toastrelid != table_->rd_rel->reltoastrelid) return std::nullopt;
  return pointer;
}

Datum ToastReader::fetch(Datum value) {
  const std::optional<varatt_external> pointer = pointer_of(value);
  // PostgreSQL's own reading of a damaged value will say what is wrong with it.
  if (!pointer || !misses_->watch([&] { return read_value(*pointer); })) return value;
  return PointerGetDatum(value_);
}

void ToastReader::prefetch(std::span<const varatt_external> pointers) {
  if (pointers.empty()) return;
  prefetched_ = {};
  open_for(pointers.size());
  prefetch_toast_leaves(scan_->irel, pointers, leaves_);
  const auto locations = allocate<Location>(memory_, pointers.size());
  for (size_t i = 0; i < pointers.size(); ++i) {
    locations[i] = look_up(pointers[i]);
    for (const ItemPointerData& chunk : locations[i].chunks)
      chunk_pages_.prefetch(scan_->heap_rel, ItemPointerGetBlockNumberNoCheck(&chunk));
  }
  prefetched_ = locations;
}

void ToastReader::close() {
  if (scan_ != nullptr) {
    Relation chunks = scan_->heap_rel;
    systable_endscan_ordered(std::exchange(scan_, nullptr));
    toast_close_indexes(indexes_, index_count_, AccessShareLock);
    table_close(chunks, AccessShareLock);
  }
  if (memory_ != nullptr) MemoryContextDelete(std::exchange(memory_, nullptr));
  looked_up_ = 0;
  prefetched_ = {};
  value_ = nullptr;
}

}  // namespace gpuivfpq::pg
