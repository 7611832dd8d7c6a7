#include "table/btree_rows.h"

#include <array>

#include "postgres/guard.h"
#include "postgres/row_id.h"

namespace gpuivfpq {

std::optional<RowSet> read_btree(Relation table, Relation btree, Snapshot snapshot,
                                 std::span<ScanKeyData> keys, uint64_t most) {
  IndexScanDesc scan = pg::call([&] {
    const auto count = static_cast<int>(keys.size());
    IndexScanDesc begun = pg::begin_index_scan(table, btree, snapshot, count);
    index_rescan(begun, keys.data(), count, nullptr, 0);
    return begun;
  });
  RowSet rows;
  std::array<RowId, 256> batch{};
  for (size_t count = batch.size(); count == batch.size() && rows.size() <= most;) {
    pg::poll();
    count = 0;
    pg::call([&] {
      while (count < batch.size() && index_getnext_tid(scan, ForwardScanDirection) != nullptr)
        batch[count++] = to_row_id(&scan->xs_heaptid);
    });
    for (const RowId id : std::span(batch).first(count)) rows.add(id);
  }
  pg::call([&] { index_endscan(scan); });
  if (rows.size() > most) return std::nullopt;
  return rows;
}

std::optional<RowSet> look_up_keys(Relation table, Oid btree, Snapshot snapshot, Oid equality,
                                   Datum array, uint64_t most) {
  ScanKeyData key;
  Relation index = pg::call([&] {
    Relation opened = index_open(btree, AccessShareLock);
    Oid column_type = InvalidOid;
    Oid key_type = InvalidOid;
    op_input_types(equality, &column_type, &key_type);
    ScanKeyEntryInitialize(&key, SK_SEARCHARRAY, 1, BTEqualStrategyNumber, key_type,
                           opened->rd_indcollation[0], get_opcode(equality), array);
    return opened;
  });
  std::optional<RowSet> rows = read_btree(table, index, snapshot, {&key, 1}, most);
  pg::call([&] { index_close(index, NoLock); });
  return rows;
}

}  // namespace gpuivfpq
