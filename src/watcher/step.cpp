#include "watcher/step.h"

#include "access/callbacks.h"
#include "postgres/database.h"
#include "storage/generations.h"
#include "table/owner.h"
#include "watcher/overrun_guard.h"
#include "watcher/repeat.h"
#include "watcher/table_scan.h"

namespace gpuivfpq {
namespace {

constexpr std::chrono::milliseconds kStepTime(20);

// Names the index in pg_stat_activity, and in any error until error_context_stack is cleared. An
// error may be raised after the stack has unwound, so what it reads is static.
void report_activity(Relation index) {
  static std::string text;
  static ErrorContextCallback context{
      nullptr, [](void* /*argument*/) { errcontext("%s", text.c_str()); }, nullptr};
  text = "watching the recall of " + pg::full_name(index);
  pgstat_report_activity(STATE_RUNNING, text.c_str());
  error_context_stack = &context;
}

bool is_as_sampled(Relation index, const SampledIndex& sampled) {
  if (index->rd_indam == nullptr || index->rd_indam->ambuild != build_index ||
      !index->rd_index->indisvalid)
    return false;
  const Meta meta = read_meta(index);
  return meta.nonce == sampled.nonce && meta.dimensions == sampled.dimensions;
}

void advance(Relation table, Relation index, SampleStore& store, SampleSlot& slot) {
  const Time deadline = now() + kStepTime;
  const OverrunGuard guard(table, index, deadline);
  run_as_owner(table, [&] {
    if (!slot.pass.scanned()) continue_scan(table, index, store, slot, deadline);
    if (slot.pass.scanned() && now() < deadline)
      continue_repeats(table, index, store, slot.pass, deadline);
  });
}

StepOutcome lock_and_advance(SampleStore& store, SampleSlot& slot) {
  const SampledIndex& sampled = slot.index;
  const bool locked = pg::call([&] {
    return ConditionalLockRelationOid(sampled.table, AccessShareLock) &&
           ConditionalLockRelationOid(sampled.index, AccessShareLock);
  });
  if (!locked) return StepOutcome::kLocked;
  if (pg::call([&] { return IndexGetRelation(sampled.index, true); }) != sampled.table)
    return StepOutcome::kIndexGone;

  Relation table = pg::call([&] { return table_open(sampled.table, NoLock); });
  Relation index = pg::call([&] { return index_open(sampled.index, NoLock); });
  // The snapshot comes after the locks, so that it sees the rows of a table that was rewritten.
  pg::call([] { PushActiveSnapshot(GetTransactionSnapshot()); });
  report_activity(index);
  const bool current = is_as_sampled(index, sampled);
  if (current) advance(table, index, store, slot);
  error_context_stack = nullptr;
  pg::call([&] {
    PopActiveSnapshot();
    index_close(index, NoLock);
    table_close(table, NoLock);
  });
  return current ? StepOutcome::kAdvanced : StepOutcome::kIndexGone;
}

}  // namespace

StepOutcome take_step(SampleStore& store, SampleSlot& slot) {
  pg::call([] {
    SetCurrentStatementStartTimestamp();
    StartTransactionCommand();
  });
  const StepOutcome outcome = lock_and_advance(store, slot);
  pg::call([] {
    CommitTransactionCommand();
    pgstat_report_activity(STATE_IDLE, nullptr);
  });
  return outcome;
}

}  // namespace gpuivfpq
