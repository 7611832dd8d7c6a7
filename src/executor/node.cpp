// Only the calls to pg::guard() hold anything that has a destructor. The rest calls PostgreSQL
// directly.
#include "executor/node.h"

#include <utility>

#include "executor/explain.h"
#include "executor/node_count.h"
#include "executor/node_search.h"
#include "postgres/custom_scan.h"

namespace gpuivfpq {
namespace {

NodeState& state_of(void* custom) { return *static_cast<NodeState*>(custom); }
NodeState& state_of(ScanState* table_scan) {
  return *reinterpret_cast<NodeState*>(reinterpret_cast<char*>(table_scan) -
                                       offsetof(NodeState, table_scan));
}

TupleTableSlot* next_row(ScanState* table_scan) {
  NodeState& node = state_of(table_scan);
  start_search(&node.custom.ss.ps);
  if (node.group != nullptr && !std::exchange(node.group->started, true))
    node.group->start_scans(node.group->scans);
  if (has_sorted(node)) return nullptr;
  return pg::guard([&] { return next_found_row(node); });
}

// EvalPlanQual tests the newest version of a row, whose vector may have changed.
bool recheck_row(ScanState* table_scan, TupleTableSlot* row) {
  NodeState& node = state_of(table_scan);
  if (!node.conditions.meets_early(row)) return false;
  node.distance = node.conditions.evaluate_distance(node.distance_of_row, row);
  return node.conditions.meets_late(row, node.distance);
}

TupleTableSlot* next_output(NodeState& node) {
  TupleTableSlot* row =
      has_sorted(node) ? nullptr : ExecScan(&node.table_scan, next_row, recheck_row);
  if (!TupIsNull(row)) return node.conditions.project(row, node.distance);
  return has_sorted(node) ? node.fallback->next() : nullptr;
}

TupleTableSlot* execute(CustomScanState* custom) {
  NodeState& node = state_of(custom);
  TupleTableSlot* output = next_output(node);
  if (output != nullptr) {
    const Distance distance = node.conditions.current_distance();
    const bool ties = std::exchange(node.last_returned, distance) == distance;
    if (!node.started || node.returned++ < node.most_rows || ties) return output;
  }
  ExecClearTuple(custom->ss.ss_ScanTupleSlot);
  return ExecClearTuple(custom->ss.ps.ps_ResultTupleSlot);
}

void begin(CustomScanState* custom, EState* executor, int flags) {
  NodeState& node = state_of(custom);
  PlanState* state = &custom->ss.ps;
  const auto* scan = castNode(CustomScan, state->plan);
  node.plan = NodePlan::of(scan);
  node.nodes_in_query = count_node(executor);

  Relation table = custom->ss.ss_currentRelation;
  ScanState& inner = node.table_scan;
  inner.ps.type = T_CustomScanState;
  inner.ps.plan = state->plan;
  inner.ps.state = executor;
  inner.ps.ps_ExprContext = state->ps_ExprContext;
  inner.ss_currentRelation = table;
  // Only EvalPlanQual fetches a row into this slot.
  inner.ss_ScanTupleSlot = executor->es_epq_active != nullptr
                               ? table_slot_create(table, &executor->es_tupleTable)
                               : custom->ss.ss_ScanTupleSlot;

  // Preparing the distance also checks the user's right to call its functions.
  node.distance_of_row =
      ExecInitExpr(llast_node(TargetEntry, scan->custom_scan_tlist)->expr, &inner.ps);
  node.conditions.prepare(custom, node.plan);
  if (scan->custom_plans != NIL) {
    custom->custom_ps = lappend(
        NIL, ExecInitNode(static_cast<Plan*>(linitial(scan->custom_plans)), executor, flags));
  }
  if ((flags & EXEC_FLAG_EXPLAIN_ONLY) != 0) return;

  node.index =
      index_open(node.plan.index, exec_rt_fetch(scan->scan.scanrelid, executor)->rellockmode);
  node.query = ExecInitExpr(node.plan.query, state);
  node.k = ExecInitExpr(node.plan.k, state);
  node.keys.prepare(node.plan, node.index, state);
}

// The rows that were found to pass serve the next search too, unless the conditions have changed.
void rescan(CustomScanState* custom) {
  NodeState& node = state_of(custom);
  pg::pass_changed_parameters(custom);
  // The bitmap may also serve conditions that are not early.
  node.conditions_changed =
      node.filter != nullptr &&
      (node.conditions.early_is_volatile() ||
       node.conditions.early_depends_on(custom->ss.ps.chgParam) ||
       (custom->custom_ps != NIL &&
        static_cast<PlanState*>(linitial(custom->custom_ps))->chgParam != nullptr));
  pg::guard([&] {
    if (std::exchange(node.started, false)) node.search->stop();
    if (node.fallback != nullptr) node.fallback->restart();
    if (node.conditions_changed) node.filter->forget();
  });
  ExecScanReScan(&node.table_scan);
}

void end(CustomScanState* custom) {
  NodeState& node = state_of(custom);
  if (node.search != nullptr) pg::guard([&] { node.search->close(); });
  if (node.fallback != nullptr) node.fallback->end();
  if (node.index != nullptr) index_close(node.index, NoLock);
  pg::end_children(custom);
}

void explain(CustomScanState* custom, List* ancestors, ExplainState* output) {
  const NodeState& node = state_of(custom);
  auto* scan = castNode(CustomScan, custom->ss.ps.plan);
  explain_plan(scan, ancestors, output);
  if (!output->analyze || node.search == nullptr) return;
  pg::guard(
      [&] { explain_statistics(scan, node.search->statistics(), node.fallback->sorts(), output); });
}

constexpr CustomExecMethods kExecutorMethods = [] {
  CustomExecMethods methods{};
  methods.CustomName = kNodeName;
  methods.BeginCustomScan = begin;
  methods.ExecCustomScan = execute;
  methods.EndCustomScan = end;
  methods.ReScanCustomScan = rescan;
  methods.ExplainCustomScan = explain;
  return methods;
}();

Node* create_state(CustomScan* /*scan*/) {
  return pg::make_custom_state<NodeState>(kExecutorMethods);
}

}  // namespace

const CustomScanMethods kNodeMethods = {kNodeName, create_state};

bool is_planner_node(const PlanState* plan) {
  return IsA(plan, CustomScanState) &&
         reinterpret_cast<const CustomScanState*>(plan)->methods == &kExecutorMethods;
}

void set_group(PlanState* node, NodeGroup* group) { state_of(node).group = group; }

void start_search(PlanState* plan) {
  NodeState& node = state_of(plan);
  if (node.started) return;
  pg::guard([&] { submit_search(node); });
}

}  // namespace gpuivfpq
