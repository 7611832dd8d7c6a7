// Conversions between a TID and the engines' RowId.
#pragma once

#include "engine/rows.h"
#include "postgres/server.h"

namespace gpuivfpq {

inline RowId to_row_id(ItemPointer tid) {
  return RowId{ItemPointerGetBlockNumber(tid)} << 16 | ItemPointerGetOffsetNumber(tid);
}

inline ItemPointerData to_tid(RowId id) {
  ItemPointerData tid;
  ItemPointerSet(&tid, static_cast<BlockNumber>(id >> 16), static_cast<OffsetNumber>(id));
  return tid;
}

}  // namespace gpuivfpq
