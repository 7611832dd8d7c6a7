#include "executor/row_sorter.h"

#include <algorithm>
#include <utility>

#include "executor/candidate_node.h"

extern "C" {
#include <catalog/pg_operator.h>
}

namespace gpuivfpq {

void RowSorter::begin(CustomScanState* node) {
  node_ = node;
  EState* executor = node->ss.ps.state;
  TupleDesc columns = node->ss.ss_ScanTupleSlot->tts_tupleDescriptor;
  auto distance = static_cast<AttrNumber>(columns->natts);
  if (input_ == nullptr) {
    TupleDesc with_tid = CreateTemplateTupleDesc(distance + 1);
    for (AttrNumber column = 1; column <= distance; ++column)
      TupleDescCopyEntry(with_tid, column, columns, column);
    TupleDescInitEntry(with_tid, static_cast<AttrNumber>(distance + 1), nullptr, TIDOID, -1, 0);
    input_ = ExecInitExtraTupleSlot(executor, with_tid, &TTSOpsVirtual);
    output_ = ExecInitExtraTupleSlot(executor, with_tid, &TTSOpsMinimalTuple);
  }
  Oid less = Float8LessOperator;
  Oid collation = InvalidOid;
  bool nulls_first = false;
  sort_ = tuplesort_begin_heap(input_->tts_tupleDescriptor, 1, &distance, &less, &collation,
                               &nulls_first, work_mem, nullptr, TUPLESORT_NONE);
}

void RowSorter::add() {
  TupleTableSlot* tuple = node_->ss.ss_ScanTupleSlot;
  const int columns = tuple->tts_tupleDescriptor->natts;
  ExecClearTuple(input_);
  std::copy_n(tuple->tts_values, columns, input_->tts_values);
  std::copy_n(tuple->tts_isnull, columns, input_->tts_isnull);
  input_->tts_values[columns] = PointerGetDatum(&tuple->tts_tid);
  input_->tts_isnull[columns] = false;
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
