#include "upkeep/unseen_rows.h"

#include "postgres/guard.h"

extern "C" {
#include <utils/snapmgr.h>
}

namespace gpuivfpq {
namespace {

// Such errors are about the training, not about the row.
bool ends_training(int sqlstate) {
  const int category = ERRCODE_TO_CATEGORY(sqlstate);
  return category == ERRCODE_OPERATOR_INTERVENTION || category == ERRCODE_INSUFFICIENT_RESOURCES ||
         category == ERRCODE_TRANSACTION_ROLLBACK;
}

}  // namespace

UnseenRows::UnseenRows(const TableReader& table)
    : snapshot_(table.snapshot()), column_(table.index()), rows_(table.table(), table.index()) {
  pg::call([&] {
    InitNonVacuumableSnapshot(undead_, GlobalVisTestFor(table.table()));
    rows_.open();
    row_vector_.open(table.index(), rows_.slot());
    row_memory_ =
        AllocSetContextCreate(CurrentMemoryContext, "gpuivfpq row", ALLOCSET_DEFAULT_SIZES);
  });
}

// In a subtransaction, which takes any error that the row causes. Raises the others directly.
bool UnseenRows::try_evaluate(Datum& value, bool& null) {
  MemoryContext memory = CurrentMemoryContext;
  ResourceOwner owner = CurrentResourceOwner;
  MemoryContextReset(row_memory_);
  BeginInternalSubTransaction(nullptr);
  volatile bool evaluated = true;
  PG_TRY();
  {
    MemoryContextSwitchTo(row_memory_);
    value = row_vector_.get(null);
    if (!null) value = PointerGetDatum(PG_DETOAST_DATUM(value));
    ReleaseCurrentSubTransaction();
  }
  PG_CATCH();
  {
    if (ends_training(geterrcode())) {
      MemoryContextSwitchTo(memory);
      ErrorData* error = CopyErrorData();
      FlushErrorState();
      RollbackAndReleaseCurrentSubTransaction();
      CurrentResourceOwner = owner;
      ReThrowError(error);
    }
    FlushErrorState();
    RollbackAndReleaseCurrentSubTransaction();
    evaluated = false;
  }
  PG_END_TRY();
  MemoryContextSwitchTo(memory);
  CurrentResourceOwner = owner;
  return evaluated;
}

// The last version counts. Earlier ones differ only in a chain that is older than the index.
UnseenRows::State UnseenRows::read_versions(RowId id, Snapshot snapshot) {
  State state = State::kGone;
  for (bool found = pg::call([&] { return rows_.fetch(id, snapshot); }); found;
       found = pg::call([&] { return rows_.fetch_another(snapshot); })) {
    Datum value = 0;
    bool null = true;
    state = pg::call([&] { return try_evaluate(value, null); }) ? State::kRead : State::kUnreadable;
    vector_ = state == State::kRead && !null ? column_.read(value) : std::span<const float>();
  }
  return state;
}

UnseenRows::State UnseenRows::look_up(RowId id) {
  if (pg::call([&] { return rows_.fetch(id, snapshot_); })) return State::kSeen;
  const State state = read_versions(id, &undead_);
  // A standby may still see a row that is dead to everyone here.
  return state != State::kGone ? state : read_versions(id, SnapshotAny);
}

void UnseenRows::close() {
  pg::call([&] {
    MemoryContextDelete(row_memory_);
    row_vector_.close();
    rows_.close();
  });
}

}  // namespace gpuivfpq
