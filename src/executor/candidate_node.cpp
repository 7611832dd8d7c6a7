#include "executor/candidate_node.h"

#include <algorithm>
#include <utility>

#include "postgres/custom_scan.h"

namespace gpuivfpq {
namespace {

constexpr const char* kCandidateName = "gpuivfpq candidate";

struct CandidateState {
  CustomScanState custom;
  TupleTableSlot* row;  // null once it has been returned
};

TupleTableSlot* execute(CustomScanState* custom) {
  return pass_on(custom, std::exchange(reinterpret_cast<CandidateState*>(custom)->row, nullptr));
}

constexpr CustomExecMethods kExecutorMethods = [] {
  CustomExecMethods methods{};
  methods.CustomName = kCandidateName;
  methods.BeginCustomScan = [](CustomScanState*, EState*, int) {};
  methods.ExecCustomScan = execute;
  methods.EndCustomScan = methods.ReScanCustomScan = [](CustomScanState*) {};
  return methods;
}();

Node* create_state(CustomScan* /*scan*/) {
  return pg::make_custom_state<CandidateState>(kExecutorMethods);
}

}  // namespace

const CustomScanMethods kCandidateMethods = {kCandidateName, create_state};

void set_candidate(PlanState* node, TupleTableSlot* row) {
  reinterpret_cast<CandidateState*>(node)->row = row;
}

TupleTableSlot* pass_on(CustomScanState* node, TupleTableSlot* row) {
  TupleTableSlot* tuple = ExecClearTuple(node->ss.ss_ScanTupleSlot);
  if (TupIsNull(row)) return nullptr;
  const int columns = tuple->tts_tupleDescriptor->natts;
  slot_getsomeattrs(row, columns);
  std::copy_n(row->tts_values, columns, tuple->tts_values);
  std::copy_n(row->tts_isnull, columns, tuple->tts_isnull);
  ExecStoreVirtualTuple(tuple);

  PlanState& state = node->ss.ps;
  if (state.ps_ProjInfo == nullptr) return tuple;
  ResetExprContext(state.ps_ExprContext);
  state.ps_ExprContext->ecxt_scantuple = tuple;
  return ExecProject(state.ps_ProjInfo);
}

}  // namespace gpuivfpq
