// Nothing here has a destructor, so it calls PostgreSQL directly.
#include "executor/batch_hooks.h"

#include <utility>

#include "executor/batch_node.h"
#include "executor/hazards.h"

extern "C" {
#include <access/parallel.h>
}

namespace gpuivfpq {
namespace {

ExecutorStart_hook_type previous_start_hook = nullptr;
ExecutorRun_hook_type previous_run_hook = nullptr;

// Returns whether a plan that is read to its end reads this input to its end.
bool exhausts(const PlanState* plan, const PlanState* input) {
  switch (nodeTag(plan)) {
    case T_NestLoopState:
    case T_HashJoinState:
      return input == outerPlanState(plan);
    case T_WindowAggState:
      return castNode(WindowAgg, plan->plan)->runCondition == NIL;
    case T_CustomScanState:
      return is_batch_node(plan);
    case T_AggState:
    case T_AppendState:
    case T_GatherMergeState:
    case T_GatherState:
    case T_GroupState:
    case T_IncrementalSortState:
    case T_LockRowsState:
    case T_MaterialState:
    case T_MergeAppendState:
    case T_ModifyTableState:
    case T_ProjectSetState:
    case T_ResultState:
    case T_SubqueryScanState:
    case T_UniqueState:
      return true;
    default:
      return false;
  }
}

// Returns whether the plan is a Limit that counts the rows of a batch node, through a select list.
bool counts_batched_rows(const PlanState* plan) {
  if (!IsA(plan, LimitState) || castNode(Limit, plan->plan)->limitOption == LIMIT_OPTION_WITH_TIES)
    return false;
  const PlanState* input = outerPlanState(plan);
  return IsA(input, ResultState) && outerPlanState(input) != nullptr &&
         is_batch_node(outerPlanState(input));
}

Demand demand_on(const PlanState* input, const PlanState* plan, const Demand& above) {
  if (is_subquery_of(plan, input)) return {.may_stop = true};
  if (reads_input_first(plan)) return {};
  if (counts_batched_rows(plan))
    return {above.may_stop, above.shows_position, reinterpret_cast<const LimitState*>(plan)};
  if (IsA(plan, ResultState)) return above;
  // These are the other nodes that WHERE CURRENT OF looks through.
  const bool transparent =
      IsA(plan, LimitState) || IsA(plan, AppendState) || IsA(plan, SubqueryScanState);
  return {above.may_stop || above.limit != nullptr || !exhausts(plan, input),
          above.shows_position && transparent};
}

// `reader` is the node that has the plan's rows for its outer rows, if there is one. An Append
// passes rows on unchanged.
void connect_below(PlanState* statement, PlanState* plan, const Demand& above,
                   PlanState* reader = nullptr) {
  pg::for_each_child(plan, [&](PlanState* input) {
    PlanState* next_reader = input == outerPlanState(plan) ? plan : nullptr;
    if (IsA(plan, AppendState) && !is_subquery_of(plan, input)) next_reader = reader;
    connect_below(statement, input, demand_on(input, plan, above), next_reader);
  });
  if (is_batch_node(plan) && reader != nullptr) connect_batch_node(plan, reader, statement, above);
}

void on_start(QueryDesc* query, int flags) {
  (previous_start_hook != nullptr ? previous_start_hook : standard_ExecutorStart)(query, flags);
  if (batch_nodes_exist()) connect_below(query->planstate, query->planstate, {});
}

// A count other than 0 comes from a cursor, or from a caller that wants only the first rows. Before
// PostgreSQL 18 there is one more argument.
template <class... More>
void on_run(QueryDesc* query, ScanDirection direction, uint64 count, More... more) {
  if (batch_nodes_exist())
    connect_below(query->planstate, query->planstate,
                  {count != 0, count != 0 && !IsParallelWorker()});
  (previous_run_hook != nullptr ? previous_run_hook : standard_ExecutorRun)(query, direction, count,
                                                                            more...);
}

}  // namespace

void install_executor_hooks() {
  const ExecutorRun_hook_type run = on_run;
  previous_start_hook = std::exchange(ExecutorStart_hook, on_start);
  previous_run_hook = std::exchange(ExecutorRun_hook, run);
}

}  // namespace gpuivfpq
