// Nothing here has a destructor, so it calls PostgreSQL directly.
#include "executor/hazards.h"

#include <algorithm>
#include <string_view>

#include "executor/node_plan.h"

extern "C" {
#include <utils/fmgroids.h>
}

namespace gpuivfpq {
namespace {

// A filter may pass no further row before its scan ends. That takes only milliseconds in a scan
// that the planner prices below this.
constexpr Cost kShortScanCost = 1000;

bool differs_by_row(const EState* executor, const Node* expression) {
  return pg::any_node(expression, [executor](const Node* node) {
    return IsA(node, Var) || IsA(node, CaseTestExpr) ||
           (IsA(node, Param) && reinterpret_cast<const Param*>(node)->paramkind == PARAM_EXEC &&
            init_plan_of(executor, node) == nullptr);
  });
}

// Judges the node itself, and not its arguments. A leakproof function raises no error that depends
// on its arguments.
bool can_raise_error(Node* node) {
  switch (nodeTag(node)) {
    case T_List:
    case T_TargetEntry:
    case T_Var:
    case T_Const:
    case T_Param:
    case T_BoolExpr:
    case T_BooleanTest:
    case T_NullTest:
    case T_CaseExpr:
    case T_CaseTestExpr:
    case T_CoalesceExpr:
    case T_RelabelType:
    case T_RowExpr:
      return false;
    case T_FuncExpr:
    case T_OpExpr:
    case T_DistinctExpr:
    case T_NullIfExpr:
    case T_ScalarArrayOpExpr:
      return check_functions_in_node(
          node, [](Oid function, void*) { return !get_func_leakproof(function); }, nullptr);
    default:
      return true;
  }
}

// Judges an expression of which some parts may not have been evaluated yet.
bool may_fail_at_first(const EState* executor, const void* expression) {
  return pg::any_node(expression, [executor](Node* node) {
    return can_raise_error(node) || init_plan_of(executor, node) != nullptr;
  });
}

// A part that is the same for every row has succeeded for an earlier row, unless it was skipped.
bool may_fail(const EState* executor, Node* node) {
  if (IsA(node, BoolExpr) || IsA(node, CaseExpr) || IsA(node, CoalesceExpr))
    return may_fail_at_first(executor, node);
  return IsA(node, SubPlan) || (can_raise_error(node) && differs_by_row(executor, node));
}

// Leaves out the keys of hash joins, merge joins and sorts, which the planner keeps free of
// volatile functions or puts in a target list.
List* expressions_of(Plan* plan) {
  const auto with = [plan](void* first, void* second = nullptr) {
    return pg::list_of({plan->targetlist, plan->qual, first, second});
  };
  switch (nodeTag(plan)) {
    case T_Result:
      return with(castNode(Result, plan)->resconstantqual);
    case T_NestLoop:
    case T_HashJoin:
    case T_MergeJoin:
      return with(reinterpret_cast<Join*>(plan)->joinqual);
    case T_IndexScan:
      return with(castNode(IndexScan, plan)->indexqual, castNode(IndexScan, plan)->indexorderby);
    case T_IndexOnlyScan:
      return with(castNode(IndexOnlyScan, plan)->indexqual);
    case T_ValuesScan:
      return with(castNode(ValuesScan, plan)->values_lists);
    case T_FunctionScan:
      return with(castNode(FunctionScan, plan)->functions);
    case T_TableFuncScan:
      return with(castNode(TableFuncScan, plan)->tablefunc);
    case T_SampleScan:
      return with(castNode(SampleScan, plan)->tablesample);
    case T_ModifyTable: {
      const auto* change = castNode(ModifyTable, plan);
      return with(pg::list_of({change->onConflictSet, change->onConflictWhere}),
                  change->mergeActionLists);
    }
    case T_Limit:
      return with(castNode(Limit, plan)->limitCount, castNode(Limit, plan)->limitOffset);
    default:
      return with(nullptr);
  }
}

// Judges what a kind of plan does beside evaluating expressions and reading its inputs.
Hazard hazard_of_kind(const PlanState* state) {
  Plan* plan = state->plan;
  switch (nodeTag(plan)) {
    // Each row of a VALUES list, and each branch of a UNION ALL, has expressions of its own.
    case T_ValuesScan:
      return may_fail_at_first(state->state, castNode(ValuesScan, plan)->values_lists)
                 ? Hazard::kIfUnneeded
                 : Hazard::kNone;
    case T_Append:
      return appends_partitions(state) ? Hazard::kNone : Hazard::kIfUnneeded;
    case T_SeqScan:
    case T_IndexScan:
    case T_IndexOnlyScan:
    case T_NamedTuplestoreScan:
    case T_WorkTableScan:
    case T_CteScan:
    case T_SubqueryScan:
    case T_Result:
    case T_MergeAppend:
    case T_Material:
    case T_Limit:
    case T_Gather:
    case T_GatherMerge:
      return Hazard::kNone;
    case T_LockRows:
    case T_ModifyTable:
    case T_ForeignScan:
      return Hazard::kSideEffects;
    case T_CustomScan: {
      const std::string_view name = reinterpret_cast<const CustomScan*>(plan)->methods->CustomName;
      return name.starts_with(kNodeName) ? Hazard::kIfUnneeded : Hazard::kSideEffects;
    }
    default:
      return Hazard::kIfUnneeded;
  }
}

// Returns whether a child has been read from by the time that its parent returns a row.
bool starts_with_parent(const PlanState* parent, const PlanState* child) {
  if (IsA(parent, HashJoinState) || IsA(parent, MergeAppendState)) return true;
  return IsA(parent, SubqueryScanState) ||
         (child == outerPlanState(parent) && !IsA(parent, GatherState) &&
          !IsA(parent, GatherMergeState));
}

Hazard hazard_of_plan(PlanState* state, bool started) {
  check_stack_depth();
  Plan* plan = state->plan;
  // These have by then made all of their rows, or for a bitmap found them.
  const bool filled = started && (reads_input_first(state) || IsA(plan, FunctionScan) ||
                                  IsA(plan, TableFuncScan) || IsA(plan, BitmapHeapScan));
  List* expressions = filled ? pg::list_of({plan->targetlist, plan->qual}) : expressions_of(plan);
  Hazard hazard = hazard_of_expression(state->state, expressions);
  if (!filled) hazard = std::max(hazard, hazard_of_kind(state));
  if (plan->qual != NIL && plan->total_cost > kShortScanCost)
    hazard = std::max(hazard, Hazard::kIfUnneeded);
  if (IsA(plan, CteScan))
    hazard = std::max(hazard, hazard_of_plan(castNode(CteScanState, state)->cteplanstate, started));
  // An init plan counts where its value is used.
  for (int i = 0; i < list_length(state->subPlan); ++i) {
    PlanState* subquery = list_nth_node(SubPlanState, state->subPlan, i)->planstate;
    hazard = std::max(hazard, hazard_of_plan(subquery, false));
  }
  pg::for_each_child(state, [&](PlanState* child) {
    if (filled || is_subquery_of(state, child)) return;
    hazard = std::max(hazard, hazard_of_plan(child, started && starts_with_parent(state, child)));
  });
  return hazard;
}

}  // namespace

Hazard hazard_of_expression(const EState* executor, const void* expression) {
  const auto runs_side_effects = [executor](const Node* node) {
    const SubPlanState* init_plan = init_plan_of(executor, node);
    return init_plan != nullptr &&
           hazard_of_plan(init_plan->planstate, false) == Hazard::kSideEffects;
  };
  if (contain_volatile_functions(static_cast<Node*>(const_cast<void*>(expression))) ||
      pg::any_node(expression, runs_side_effects))
    return Hazard::kSideEffects;
  return pg::any_node(expression, [executor](Node* node) { return may_fail(executor, node); })
             ? Hazard::kIfUnneeded
             : Hazard::kNone;
}

Hazard hazard_of_reading(PlanState* plan) { return hazard_of_plan(plan, true); }

bool calls_set_config(PlanState* plan) {
  check_stack_depth();
  bool calls = pg::any_node(expressions_of(plan->plan), [](const Node* node) {
    return IsA(node, FuncExpr) && reinterpret_cast<const FuncExpr*>(node)->funcid == F_SET_CONFIG;
  });
  pg::for_each_child(plan, [&](PlanState* child) { calls = calls || calls_set_config(child); });
  return calls;
}

const SubPlanState* init_plan_of(const EState* executor, const Node* node) {
  const auto* parameter = reinterpret_cast<const Param*>(node);
  if (!IsA(node, Param) || parameter->paramkind != PARAM_EXEC) return nullptr;
  return static_cast<SubPlanState*>(executor->es_param_exec_vals[parameter->paramid].execPlan);
}

bool is_subquery_of(const PlanState* plan, const PlanState* child) {
  for (const List* subqueries : {plan->initPlan, plan->subPlan}) {
    for (int i = 0; i < list_length(subqueries); ++i) {
      if (list_nth_node(SubPlanState, subqueries, i)->planstate == child) return true;
    }
  }
  return false;
}

bool appends_partitions(const PlanState* append) {
  const int table = bms_next_member(castNode(Append, append->plan)->apprelids, -1);
  return table > 0 && exec_rt_fetch(table, append->state)->rtekind == RTE_RELATION;
}

bool reads_input_first(const PlanState* plan) {
  if (!IsA(plan, AggState)) return IsA(plan, SortState) || IsA(plan, HashState);
  const AggStrategy strategy = castNode(Agg, plan->plan)->aggstrategy;
  return strategy == AGG_PLAIN || strategy == AGG_HASHED;
}

}  // namespace gpuivfpq
