#include "executor/row_sorter.h"

#include <algorithm>
#include <utility>

#include "executor/candidate_node.h"

extern "C" {
#include <catalog/pg_operator.h>
}

namespace gpuivfpq {

void RowSorter::begin(CustomScanState* node, SpecialOrder order) {
  // NaN comes first in a descending order, so the key is then minus the distance.
  negates_ = order.nan_first;
  node_ = node;
  EState* executor = node->ss.ps.state;
  TupleDesc columns = node->ss.ss_ScanTupleSlot->tts_tupleDescriptor;
  auto key = static_cast<AttrNumber>(columns->natts + 1);
  if (input_ == nullptr) {
    TupleDesc extended = CreateTemplateTupleDesc(key + 1);
    for (AttrNumber column = 1; column < key; ++column)
      TupleDescCopyEntry(extended, column, columns, column);
    TupleDescInitEntry(extended, key, nullptr, FLOAT8OID, -1, 0);
    TupleDescInitEntry(extended, static_cast<AttrNumber>(key + 1), nullptr, TIDOID, -1, 0);
    input_ = ExecInitExtraTupleSlot(executor, extended, &TTSOpsVirtual);
    output_ = ExecInitExtraTupleSlot(executor, extended, &TTSOpsMinimalTuple);
  }
  Oid precedes = negates_ ? get_commutator(Float8LessOperator) : Float8LessOperator;
  Oid collation = InvalidOid;
  sort_ = tuplesort_begin_heap(input_->tts_tupleDescriptor, 1, &key, &precedes, &collation,
                               &order.nulls_first, work_mem, nullptr, TUPLESORT_NONE);
}

void RowSorter::add() {
  TupleTableSlot* tuple = node_->ss.ss_ScanTupleSlot;
  const int columns = tuple->tts_tupleDescriptor->natts;
  ExecClearTuple(input_);
  std::copy_n(tuple->tts_values, columns, input_->tts_values);
  std::copy_n(tuple->tts_isnull, columns, input_->tts_isnull);
  const double distance = DatumGetFloat8(tuple->tts_values[columns - 1]);
  input_->tts_values[columns] = Float8GetDatum(negates_ ? -distance : distance);
  input_->tts_isnull[columns] = tuple->tts_isnull[columns - 1];
  input_->tts_values[columns + 1] = PointerGetDatum(&tuple->tts_tid);
  input_->tts_isnull[columns + 1] = false;
  tuplesort_puttupleslot(sort_, ExecStoreVirtualTuple(input_));
}

TupleTableSlot* RowSorter::next() {
  CHECK_FOR_INTERRUPTS();
  const bool found = tuplesort_gettupleslot(sort_, true, false, output_, nullptr);
  TupleTableSlot* result = pass_on(node_, output_);
  if (!found) return nullptr;
  // WHERE CURRENT OF reads these two.
  bool null = false;
  const Datum tid = slot_getattr(output_, output_->tts_tupleDescriptor->natts, &null);
  node_->ss.ss_ScanTupleSlot->tts_tid = *reinterpret_cast<ItemPointer>(DatumGetPointer(tid));
  node_->ss.ss_ScanTupleSlot->tts_tableOid = RelationGetRelid(node_->ss.ss_currentRelation);
  return result;
}

void RowSorter::end() {
  if (sort_ == nullptr) return;
  ExecClearTuple(output_);
  tuplesort_end(std::exchange(sort_, nullptr));
}

}  // namespace gpuivfpq
