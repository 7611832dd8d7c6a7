// Only the calls to pg::guard() hold anything that has a destructor. The rest calls PostgreSQL
// directly.
#include "executor/inner_searches.h"

#include "executor/hazards.h"
#include "executor/node_search.h"
#include "executor/scan_opaque.h"
#include "keys/scan_keys.h"

extern "C" {
#include <commands/defrem.h>
#include <executor/nodeIndexscan.h>
#include <optimizer/clauses.h>
#include <utils/datum.h>
}

namespace gpuivfpq {

// A scan, or a node above scans that decides which of them run: an append or a one-time filter.
struct InnerSearches::Step {
  PlanState* plan;
  List* parameters;  // the NestLoopParams that the parent sets from the outer row
  List* inputs;      // a Step for each of the plan's inputs, or null for one with no search
  bool keeps_query;  // whether a planner node's query vector follows from those parameters alone
};

struct InnerSearches::Forecast {
  TupleTableSlot* row;
  BatchedRounds& rounds;
  MemoryContext memory;
  List* expected = NIL;
};

namespace {

NodeState& as_node(PlanState* scan) { return *reinterpret_cast<NodeState*>(scan); }

bool scans_our_index(const PlanState* plan) {
  if (!IsA(plan, IndexScanState)) return false;
  HeapTuple index =
      SearchSysCache1(RELOID, ObjectIdGetDatum(castNode(IndexScan, plan->plan)->indexid));
  if (!HeapTupleIsValid(index)) return false;
  const Oid method = reinterpret_cast<Form_pg_class>(GETSTRUCT(index))->relam;
  ReleaseSysCache(index);
  return method == get_am_oid("gpuivfpq", true);
}

// Returns null before the scan's first search.
Search* search_of(PlanState* scan) {
  if (!IsA(scan, IndexScanState)) return as_node(scan).search;
  IndexScanDesc descriptor = castNode(IndexScanState, scan)->iss_ScanDesc;
  return descriptor != nullptr ? opaque_of(descriptor).search : nullptr;
}

bool wants_batches(PlanState* scan) {
  const Search* search = search_of(scan);
  return search != nullptr && search->wants_batches();
}

// Returns what the scan evaluates to start a search.
List* arguments_of(PlanState* scan) {
  List* keys = NIL;
  List* arguments = NIL;
  if (IsA(scan, IndexScanState)) {
    const auto* plan = castNode(IndexScan, scan->plan);
    keys = list_concat_copy(plan->indexqual, plan->indexorderby);
  } else {
    const NodePlan& plan = as_node(scan).plan;
    keys = plan.index_conditions;
    arguments = pg::list_of({plan.query, plan.k});
  }
  for (int i = 0; i < list_length(keys); ++i) {
    auto* key = static_cast<Node*>(list_nth(keys, i));
    if (IsA(key, OpExpr)) arguments = lappend(arguments, lsecond(castNode(OpExpr, key)->args));
    if (IsA(key, ScalarArrayOpExpr))
      arguments = lappend(arguments, lsecond(castNode(ScalarArrayOpExpr, key)->args));
  }
  return arguments;
}

// The scan evaluates its keys again when it is rescanned.
SearchSpec foresee_index_scan(IndexScanState* scan, ExprContext* context) {
  pg::call(
      [&] { ExecIndexEvalRuntimeKeys(context, scan->iss_RuntimeKeys, scan->iss_NumRuntimeKeys); });
  return read_keys(opaque_of(scan->iss_ScanDesc).search->file(),
                   {scan->iss_ScanKeys, static_cast<size_t>(scan->iss_NumScanKeys)},
                   scan->iss_NumOrderByKeys > 0 ? scan->iss_OrderByKeys : nullptr);
}

// Returns null unless the plan is an append that prunes its partitions by parameters.
PartitionPruneState* pruning_of(PlanState* plan) {
  PartitionPruneState* pruning = nullptr;
  if (IsA(plan, AppendState)) pruning = castNode(AppendState, plan)->as_prune_state;
  if (IsA(plan, MergeAppendState)) pruning = castNode(MergeAppendState, plan)->ms_prune_state;
  return pruning != nullptr && pruning->do_exec_prune ? pruning : nullptr;
}

// Returns what a plan evaluates to decide which of its inputs run.
List* choices_of(PlanState* plan) {
  if (IsA(plan, ResultState))
    return reinterpret_cast<List*>(castNode(Result, plan->plan)->resconstantqual);
  List* values = NIL;
  const PartitionPruneState* pruning = pruning_of(plan);
  for (int i = 0; pruning != nullptr && i < pruning->num_partprunedata; ++i) {
    const PartitionPruningData* tables = pruning->partprunedata[i];
    for (int j = 0; j < tables->num_partrelprunedata; ++j) {
      const List* steps = tables->partrelprunedata[j].exec_pruning_steps;
      for (int k = 0; k < list_length(steps); ++k) {
        if (IsA(list_nth(steps, k), PartitionPruneStepOp))
          values = list_concat(values, list_nth_node(PartitionPruneStepOp, steps, k)->exprs);
      }
    }
  }
  return values;
}

// Leaves out a join's inner side, whose parameters come from that join, and what runs in workers.
List* first_inputs_of(PlanState* plan) {
  if (IsA(plan, GatherState) || IsA(plan, GatherMergeState)) return NIL;
  if (outerPlanState(plan) != nullptr) return lappend(NIL, outerPlanState(plan));
  List* inputs = NIL;
  if (IsA(plan, AppendState) || IsA(plan, MergeAppendState) || IsA(plan, SubqueryScanState)) {
    pg::for_each_child(plan, [&](PlanState* child) {
      if (!is_subquery_of(plan, child)) inputs = lappend(inputs, child);
    });
  }
  return inputs;
}

// Returns whether a plan may end without starting one of those inputs, for a reason other than
// choices_of(). The partitions of a table all have the same arguments, so one stands for all.
bool may_skip_input(const PlanState* plan) {
  if (IsA(plan, LimitState)) {
    Node* count = castNode(Limit, plan->plan)->limitCount;
    return pull_paramids(reinterpret_cast<Expr*>(count)) != nullptr ||
           contain_volatile_functions(count);
  }
  if (IsA(plan, AppendState)) return !appends_partitions(plan);
  return IsA(plan, HashJoinState);
}

// Returns a subquery's parameters, or NIL unless each is a column of the outer row.
List* parameters_of(const SubPlan* subquery) {
  List* parameters = NIL;
  for (int i = 0; i < list_length(subquery->args); ++i) {
    auto* column = static_cast<Var*>(list_nth(subquery->args, i));
    if (!IsA(column, Var) || column->varno != OUTER_VAR) return NIL;
    NestLoopParam* parameter = makeNode(NestLoopParam);
    parameter->paramno = list_nth_int(subquery->parParam, i);
    parameter->paramval = column;
    parameters = lappend(parameters, parameter);
  }
  return parameters;
}

bool runs_for_every_row(const PlanState* parent, const SubPlan* subquery) {
  const auto has_subquery = [subquery](const void* expression) {
    return pg::any_node(expression, [subquery](const Node* node) {
      return node == reinterpret_cast<const Node*>(subquery);
    });
  };
  const auto may_skip_it = [&](Node* node) {
    const bool chooses = IsA(node, CaseExpr) || IsA(node, CoalesceExpr) || IsA(node, BoolExpr) ||
                         IsA(node, RowCompareExpr) || IsA(node, SubscriptingRef) ||
                         (IsA(node, Aggref) && castNode(Aggref, node)->aggfilter != nullptr);
    return chooses && has_subquery(node);
  };
  const auto aggregates_it = [&](Node* node) { return IsA(node, Aggref) && has_subquery(node); };
  const List* output = parent->plan->targetlist;
  return subquery->setParam == NIL && !pg::any_node(output, may_skip_it) &&
         (IsA(parent, AggState) ? pg::any_node(output, aggregates_it) : has_subquery(output));
}

bool depends_only_on(Expr* expression, const List* parameters) {
  Bitmapset* used = pull_paramids(expression);
  for (int i = 0; i < list_length(parameters); ++i)
    used = bms_del_member(used, list_nth_node(NestLoopParam, parameters, i)->paramno);
  return bms_is_empty(used);
}

}  // namespace

void InnerSearches::find(PlanState* parent) {
  executor_ = parent->state;
  context_ = CreateExprContext(executor_);
  if (IsA(parent, NestLoopState))
    return add_inner_plan(innerPlanState(parent), castNode(NestLoop, parent->plan)->nestParams,
                          true);
  for (int i = 0; i < list_length(parent->subPlan); ++i) {
    const auto* subquery = list_nth_node(SubPlanState, parent->subPlan, i);
    add_inner_plan(subquery->planstate, parameters_of(subquery->subplan),
                   runs_for_every_row(parent, subquery->subplan));
  }
}

// `always` says that the plan runs for every outer row.
void InnerSearches::add_inner_plan(PlanState* plan, List* parameters, bool always) {
  if (parameters == NIL) return;
  if (Step* step = find_steps(plan, parameters, always)) first_steps_ = lappend(first_steps_, step);
}

// A subquery that depends on the outer row would have to run again, so its value is not known.
bool InnerSearches::can_evaluate(const void* expression, bool always) {
  const auto needs_subquery = [this](const Node* node) {
    const SubPlanState* init_plan = init_plan_of(executor_, node);
    return IsA(node, SubPlan) ||
           (init_plan != nullptr && !bms_is_empty(init_plan->planstate->plan->extParam));
  };
  const Hazard hazard = hazard_of_expression(executor_, expression);
  if (hazard > (always ? Hazard::kIfUnneeded : Hazard::kNone) ||
      pg::any_node(expression, needs_subquery))
    return false;
  may_fail_ = may_fail_ || hazard != Hazard::kNone;
  return true;
}

InnerSearches::Step* InnerSearches::find_steps(PlanState* plan, List* parameters, bool always) {
  check_stack_depth();
  Step step{plan, parameters, NIL, false};
  if (is_planner_node(plan) || scans_our_index(plan)) {
    if (!can_evaluate(arguments_of(plan), always)) return nullptr;
    step.keeps_query =
        is_planner_node(plan) && depends_only_on(as_node(plan).plan.query, parameters);
    scans_ = lappend(scans_, plan);
  } else {
    if (!can_evaluate(choices_of(plan), always)) return nullptr;
    const int scans_before = list_length(scans_);
    const List* inputs = first_inputs_of(plan);
    for (int i = 0; i < list_length(inputs); ++i) {
      step.inputs = lappend(step.inputs, find_steps(static_cast<PlanState*>(list_nth(inputs, i)),
                                                    parameters, always && !may_skip_input(plan)));
    }
    if (list_length(scans_) == scans_before) return nullptr;
  }
  return new (palloc(sizeof(Step))) Step(step);
}

bool InnerSearches::under_row_security() const {
  for (int i = 0; i < list_length(scans_); ++i) {
    auto* scan = static_cast<PlanState*>(list_nth(scans_, i));
    if (is_planner_node(scan) && as_node(scan).plan.row_security) return true;
  }
  return false;
}

bool InnerSearches::want_batches() const {
  for (int i = 0; i < list_length(scans_); ++i) {
    if (wants_batches(static_cast<PlanState*>(list_nth(scans_, i)))) return true;
  }
  return false;
}

List* InnerSearches::expect(TupleTableSlot* row, BatchedRounds& rounds, MemoryContext memory) {
  Forecast forecast{row, rounds, memory};
  MemoryContext before = MemoryContextSwitchTo(context_->ecxt_per_tuple_memory);
  for (int i = 0; i < list_length(first_steps_); ++i) {
    const Step& step = *static_cast<const Step*>(list_nth(first_steps_, i));
    for (int j = 0; j < list_length(step.parameters); ++j) {
      const auto* parameter = list_nth_node(NestLoopParam, step.parameters, j);
      ParamExecData& value = executor_->es_param_exec_vals[parameter->paramno];
      value.value = slot_getattr(row, parameter->paramval->varattno, &value.isnull);
    }
    follow(step, forecast);
  }
  MemoryContextSwitchTo(before);
  ResetExprContext(context_);
  return forecast.expected;
}

void InnerSearches::follow(const Step& step, Forecast& forecast) {
  if (step.inputs == NIL) return expect_search(step, forecast);
  if (IsA(step.plan, ResultState) &&
      !ExecQual(castNode(ResultState, step.plan)->resconstantqual, context_))
    return;
  PartitionPruneState* pruning = pruning_of(step.plan);
  const Bitmapset* chosen = pruning != nullptr ? pg::unpruned_inputs(pruning) : nullptr;
  for (int i = 0; i < list_length(step.inputs); ++i) {
    const auto* input = static_cast<const Step*>(list_nth(step.inputs, i));
    if (input != nullptr && (pruning == nullptr || bms_is_member(i, chosen)))
      follow(*input, forecast);
  }
}

void InnerSearches::expect_search(const Step& step, Forecast& forecast) {
  if (!wants_batches(step.plan)) return;
  ExpectedSearch expected{nullptr, nullptr, 0, step.parameters, forecast.row};
  auto* index_scan = IsA(step.plan, IndexScanState) ? castNode(IndexScanState, step.plan) : nullptr;
  expected.place = index_scan != nullptr ? &opaque_of(index_scan->iss_ScanDesc).expected
                                         : &as_node(step.plan).expected;
  pg::guard([&] {
    const SearchSpec spec = index_scan != nullptr ? foresee_index_scan(index_scan, context_)
                                                  : foresee_search(as_node(step.plan), context_);
    expected.round = search_of(step.plan)->batch_first_round(spec, forecast.rounds);
    if (step.keeps_query && spec.query_count > 0) expected.query = spec.query(0).value_or(0);
  });
  MemoryContext before = MemoryContextSwitchTo(forecast.memory);
  if (expected.query != 0) expected.query = datumCopy(expected.query, false, -1);
  forecast.expected =
      lappend(forecast.expected, new (palloc(sizeof(ExpectedSearch))) ExpectedSearch(expected));
  MemoryContextSwitchTo(before);
}

}  // namespace gpuivfpq
