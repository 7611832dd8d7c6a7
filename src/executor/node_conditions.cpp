#include "executor/node_conditions.h"

extern "C" {
#include <access/sysattr.h>
#include <nodes/makefuncs.h>
#include <optimizer/clauses.h>
}

namespace gpuivfpq {
namespace {

// A subquery's own functions and locks cannot be seen from here.
bool is_volatile(List* conditions) {
  auto* node = reinterpret_cast<Node*>(conditions);
  return contain_volatile_functions(node) || contain_subplans(node);
}

}  // namespace

void NodeConditions::prepare(CustomScanState* node, const NodePlan& plan) {
  node_ = node;
  counts_rejections_ = !plan.row_security;
  PlanState* state = &node->ss.ps;
  List* quals = state->plan->qual;
  List* early = list_truncate(list_copy(quals), plan.early_quals);
  const auto prepare_part = [&](List* part) {
    return list_length(part) == list_length(quals) ? state->qual : ExecInitQual(part, state);
  };
  rechecks_ = ExecInitQual(plan.rechecks, state);
  early_ = prepare_part(early);
  List* late = list_copy_tail(quals, plan.early_quals);
  late_ = prepare_part(late);
  late_volatile_ = is_volatile(late);
  to_scan_tuple_ = build_projection(nullptr);
  if (!has_early()) return;

  List* conditions = list_concat_copy(plan.rechecks, early);
  auto* expressions = reinterpret_cast<Node*>(conditions);
  early_volatile_ = is_volatile(conditions);
  early_parameters_ = pull_paramids(reinterpret_cast<Expr*>(conditions));
  Bitmapset* columns = bms_make_singleton(0);
  pull_varattnos(expressions, static_cast<Index>(INDEX_VAR), &columns);
  to_early_tuple_ = build_projection(columns);
}

// Projects a table row to the scan tuple. `wanted` is as pull_varattnos() makes it, or null for all
// columns. The others are NULL, and so is the distance.
ProjectionInfo* NodeConditions::build_projection(const Bitmapset* wanted) const {
  List* columns = list_copy(castNode(CustomScan, node_->ss.ps.plan)->custom_scan_tlist);
  for (int i = 0; i < list_length(columns); ++i) {
    const auto* column = list_nth_node(TargetEntry, columns, i);
    const bool used = wanted == nullptr ||
                      bms_is_member(column->resno - FirstLowInvalidHeapAttributeNumber, wanted);
    if (used && i + 1 < list_length(columns)) continue;
    Const* null = makeNullConst(exprType(reinterpret_cast<Node*>(column->expr)), -1, InvalidOid);
    lfirst(list_nth_cell(columns, i)) = makeTargetEntry(&null->xpr, column->resno, nullptr, false);
  }
  return ExecBuildProjectionInfo(columns, node_->ss.ps.ps_ExprContext, node_->ss.ss_ScanTupleSlot,
                                 nullptr, nullptr);
}

bool NodeConditions::early_depends_on(const Bitmapset* parameters) const {
  return bms_overlap(parameters, early_parameters_);
}

// Makes the node's scan tuple from a table row, and puts it in the expression context.
void NodeConditions::store_scan_tuple(ProjectionInfo* projection, TupleTableSlot* row,
                                      Distance distance) {
  ExprContext* context = node_->ss.ps.ps_ExprContext;
  ResetExprContext(context);
  context->ecxt_scantuple = row;
  TupleTableSlot* tuple = ExecProject(projection);
  const int last = tuple->tts_tupleDescriptor->natts - 1;
  tuple->tts_values[last] = Float8GetDatum(distance.value());
  tuple->tts_isnull[last] = distance.is_null();
  // WHERE CURRENT OF reads these two.
  tuple->tts_tid = row->tts_tid;
  tuple->tts_tableOid = row->tts_tableOid;
  context->ecxt_scantuple = tuple;
}

bool NodeConditions::meets(ExprState* quals) {
  if (ExecQual(quals, node_->ss.ps.ps_ExprContext)) return true;
  if (counts_rejections_) InstrCountFiltered1(node_, 1);
  return false;
}

// Index conditions come first, as in an Index Scan. The planner has made sure that this leaks
// nothing, and has put the other conditions in their security order.
bool NodeConditions::meets_early(TupleTableSlot* row) {
  if (!has_early()) return true;
  store_scan_tuple(to_early_tuple_, row, Distance::null());
  return ExecQual(rechecks_, node_->ss.ps.ps_ExprContext) && meets(early_);
}

Distance NodeConditions::evaluate_distance(ExprState* distance, TupleTableSlot* row) {
  ExprContext* context = node_->ss.ps.ps_ExprContext;
  ResetExprContext(context);
  context->ecxt_scantuple = row;
  bool null = false;
  const Datum value = ExecEvalExprSwitchContext(distance, context, &null);
  return null ? Distance::null() : Distance(DatumGetFloat8(value));
}

bool NodeConditions::meets_late(TupleTableSlot* row, Distance distance) {
  store_scan_tuple(to_scan_tuple_, row, distance);
  return meets(late_);
}

TupleTableSlot* NodeConditions::project(TupleTableSlot* row, Distance distance) {
  store_scan_tuple(to_scan_tuple_, row, distance);
  ProjectionInfo* projection = node_->ss.ps.ps_ProjInfo;
  return projection != nullptr ? ExecProject(projection) : node_->ss.ss_ScanTupleSlot;
}

Distance NodeConditions::current_distance() const {
  const TupleTableSlot* tuple = node_->ss.ss_ScanTupleSlot;
  const int last = tuple->tts_tupleDescriptor->natts - 1;
  return tuple->tts_isnull[last] ? Distance::null()
                                 : Distance(DatumGetFloat8(tuple->tts_values[last]));
}

}  // namespace gpuivfpq
