// Only the calls to pg::guard() hold anything that has a destructor. The rest calls PostgreSQL
// directly.
#include "executor/group_node.h"

#include "executor/candidate_node.h"
#include "executor/node.h"
#include "postgres/context_owned.h"
#include "postgres/custom_scan.h"

namespace gpuivfpq {
namespace {

constexpr const char* kGroupName = "gpuivfpq group";

struct GroupState {
  CustomScanState custom;
  NodeGroup group;
};

GroupState& state_of(CustomScanState* custom) { return *reinterpret_cast<GroupState*>(custom); }

void enroll(PlanState* plan, NodeGroup& group) {
  if (is_planner_node(plan)) {
    set_group(plan, &group);
    ++group.size;
  } else if (IsA(plan, MergeAppendState)) {
    const auto* append = castNode(MergeAppendState, plan);
    for (int i = 0; i < append->ms_nplans; ++i) enroll(append->mergeplans[i], group);
  } else if (IsA(plan, AppendState)) {
    const auto* append = castNode(AppendState, plan);
    for (int i = 0; i < append->as_nplans; ++i) enroll(append->appendplans[i], group);
  } else if (IsA(plan, ResultState) && outerPlanState(plan) != nullptr) {
    enroll(outerPlanState(plan), group);
  }
}

// Starts the scans that are sure to be read. A Merge Append has pruned its partitions by the time
// that it reads the first one.
void start_scans(PlanState* plan) {
  // Partitions share a subquery's plan, but each hashes its rows. A rescan marks that plan as
  // changed only until the first of them reads it, so each must be rescanned in its turn.
  if (plan->chgParam != nullptr && plan->subPlan != NIL) return;
  if (plan->chgParam != nullptr) ExecReScan(plan);
  if (is_planner_node(plan)) {
    start_search(plan);
  } else if (IsA(plan, MergeAppendState)) {
    const auto* append = castNode(MergeAppendState, plan);
    for (int i = -1; (i = bms_next_member(append->ms_valid_subplans, i)) >= 0;)
      start_scans(append->mergeplans[i]);
  } else if (IsA(plan, ResultState) && outerPlanState(plan) != nullptr) {
    const auto* result = castNode(ResultState, plan);
    if (!result->rs_checkqual && !result->rs_done) start_scans(outerPlanState(plan));
  }
}

void begin(CustomScanState* custom, EState* executor, int flags) {
  const auto* scan = castNode(CustomScan, custom->ss.ps.plan);
  NodeGroup& group = state_of(custom).group;
  group.scans = outerPlanState(custom) = ExecInitNode(outerPlan(scan), executor, flags);
  group.start_scans = start_scans;
  enroll(group.scans, group);
  if (scan->custom_plans == NIL) return;

  // The test is scanned again for each candidate.
  PlanState* test = ExecInitNode(static_cast<Plan*>(linitial(scan->custom_plans)), executor,
                                 flags | EXEC_FLAG_REWIND);
  PlanState* source = nullptr;
  custom->custom_ps = lappend(NIL, test);
  if (list_length(scan->custom_plans) > 1) {
    source = ExecInitNode(static_cast<Plan*>(lsecond(scan->custom_plans)), executor, flags);
    custom->custom_ps = lappend(custom->custom_ps, source);
  }
  PlanState* candidate = test;
  while (outerPlanState(candidate) != nullptr) candidate = outerPlanState(candidate);
  const List* numbers = scan->custom_private;
  const JoinSource about{linitial_int(numbers), lsecond_int(numbers), lthird_int(numbers),
                         lfourth_int(numbers)};
  group.join = pg::guard([&] {
    return pg::make_owned<JoinFilter>(executor->es_query_cxt, test, candidate, source, about);
  });
}

TupleTableSlot* execute(CustomScanState* custom) {
  return pass_on(custom, ExecProcNode(outerPlanState(custom)));
}

void rescan(CustomScanState* custom) {
  NodeGroup& group = state_of(custom).group;
  group.started = false;
  pg::pass_changed_parameters(custom);
  if (group.scans->chgParam == nullptr) ExecReScan(group.scans);
  if (group.join != nullptr) pg::guard([&] { group.join->restart(); });
}

void end(CustomScanState* custom) {
  ExecEndNode(outerPlanState(custom));
  pg::end_children(custom);
}

constexpr CustomExecMethods kExecutorMethods = [] {
  CustomExecMethods methods{};
  methods.CustomName = kGroupName;
  methods.BeginCustomScan = begin;
  methods.ExecCustomScan = execute;
  methods.EndCustomScan = end;
  methods.ReScanCustomScan = rescan;
  return methods;
}();

Node* create_state(CustomScan* /*scan*/) {
  return pg::make_custom_state<GroupState>(kExecutorMethods);
}

}  // namespace

const CustomScanMethods kGroupMethods = {kGroupName, create_state};

List* store_source(const JoinSource& about) {
  List* numbers = NIL;
  for (const int number :
       {about.cost, about.scanned_pages, about.candidates_per_row, about.rows_per_key})
    numbers = lappend_int(numbers, number);
  return numbers;
}

}  // namespace gpuivfpq
