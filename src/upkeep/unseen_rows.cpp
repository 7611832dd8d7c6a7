#include "upkeep/unseen_rows.h"

#include "postgres/guard.h"

extern "C" {
#include <utils/snapmgr.h>
}

namespace gpuivfpq {
namespace {

// Whether an error concerns the whole training, as a cancel does, rather than one row.
bool ends_training(int sqlstate) {
  const int category = ERRCODE_TO_CATEGORY(sqlstate);
  return category == ERRCODE_OPERATOR_INTERVENTION || category == ERRCODE_INSUFFICIENT_RESOURCES ||
         category == ERRCODE_TRANSACTION_ROLLBACK;
}

}  // namespace

UnseenRows::UnseenRows(const TableReader& table)
    : snapshot_(table.snapshot()), column_(table.index()), rows_(table.table(), table.index()) {
  pg::call([&] {
    InitNonVacuumableSnapshot(non_vacuumable_, GlobalVisTestFor(table.table()));
    rows_.open();
    row_vector_.open(table.index(), rows_.slot());
    row_memory_ =
        AllocSetContextCreate(CurrentMemoryContext, "gpuivfpq row", ALLOCSET_DEFAULT_SIZES);
  });
}

// Computes the row's vector in a subtransaction, and returns false if the row causes an error.
// Errors that end the training are raised directly, as PostgreSQL errors.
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

// Only the last version in a HOT chain is read. Earlier ones have the same vector, unless the chain
// is older than the index. The index then never held them, and their vectors may be anything.
UnseenRows::State UnseenRows::look_up(RowId id) {
  if (pg::call([&] { return rows_.fetch(id, snapshot_); })) return State::kSeen;
  // A standby may still see a row that is dead to everyone here.
  const bool found = pg::call(
      [&] { return rows_.fetch_last(id, &non_vacuumable_) || rows_.fetch_last(id, SnapshotAny); });
  if (!found) return State::kGone;

  Datum value = 0;
  bool null = true;
  vector_ = {};
  if (!pg::call([&] { return try_evaluate(value, null); }) || (!null && !column_.is_valid(value)))
    return State::kUnreadable;
  if (!null) vector_ = column_.read(value);
  return State::kRead;
}

void UnseenRows::close() {
  pg::call([&] {
    MemoryContextDelete(row_memory_);
    row_vector_.close();
    rows_.close();
  });
}

}  // namespace gpuivfpq
