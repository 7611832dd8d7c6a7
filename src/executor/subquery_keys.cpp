#include "executor/subquery_keys.h"

namespace gpuivfpq {

TupleHashTable find_hashed_subquery(const PlanState* node, int plan_id) {
  for (int i = 0; i < list_length(node->subPlan); ++i) {
    const auto* state = list_nth_node(SubPlanState, node->subPlan, i);
    // A table whose subquery has new parameters is out of date until its next use.
    if (state->subplan->plan_id == plan_id && state->hashtable != nullptr &&
        state->planstate->chgParam == nullptr)
      return state->hashtable;
  }
  return nullptr;
}

// The table holds no NULL.
Datum keys_of(TupleHashTable table) {
  TupleTableSlot* slot = table->tableslot;
  const Oid type = TupleDescAttr(slot->tts_tupleDescriptor, 0)->atttypid;
  ArrayBuildState* keys = initArrayResult(type, CurrentMemoryContext, true);
  TupleHashIterator entries;
  InitTupleHashIterator(table, &entries);
  while (TupleHashEntry entry = ScanTupleHashTable(table, &entries)) {
    CHECK_FOR_INTERRUPTS();
    bool null = false;
    const Datum key =
        slot_getattr(ExecStoreMinimalTuple(pg::tuple_of(entry), slot, false), 1, &null);
    accumArrayResult(keys, key, null, type, CurrentMemoryContext);
  }
  return makeArrayResult(keys, CurrentMemoryContext);
}

}  // namespace gpuivfpq
