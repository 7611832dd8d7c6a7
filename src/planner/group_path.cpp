// Nothing here has a destructor, so it calls PostgreSQL directly.
#include "planner/group_path.h"

#include "executor/candidate_node.h"
#include "executor/group_node.h"

extern "C" {
#include <optimizer/tlist.h>
}

namespace gpuivfpq {
namespace {

// Neither node scans a table, and so neither tests the table's conditions.
CustomScan* make_scan(const CustomScanMethods& methods, const CustomPath* path, List* target_list,
                      List* columns) {
  CustomScan* scan = makeNode(CustomScan);
  scan->scan.plan.targetlist = target_list;
  scan->flags = path->flags;
  scan->methods = &methods;
  scan->custom_private = path->custom_private;
  scan->custom_scan_tlist = static_cast<List*>(copyObjectImpl(columns));
  return scan;
}

Plan* make_group_plan(PlannerInfo* /*root*/, RelOptInfo* /*table*/, CustomPath* path,
                      List* target_list, List* /*conditions*/, List* children) {
  auto* scans = static_cast<Plan*>(linitial(children));
  CustomScan* scan = make_scan(kGroupMethods, path, target_list, scans->targetlist);
  outerPlan(scan) = scans;
  scan->custom_plans = list_copy_tail(children, 1);
  return &scan->scan.plan;
}

Plan* make_candidate_plan(PlannerInfo* /*root*/, RelOptInfo* /*table*/, CustomPath* path,
                          List* target_list, List* /*conditions*/, List* /*children*/) {
  List* columns = make_tlist_from_pathtarget(path->path.pathtarget);
  return &make_scan(kCandidateMethods, path, target_list, columns)->scan.plan;
}

constexpr CustomPathMethods kGroupPathMethods = {"gpuivfpq group", make_group_plan, nullptr};
constexpr CustomPathMethods kCandidatePathMethods = {"gpuivfpq candidate", make_candidate_plan,
                                                     nullptr};

CustomPath* make_path(const CustomPathMethods& methods, const Path* like) {
  CustomPath* path = makeNode(CustomPath);
  path->path = *like;
  path->path.type = T_CustomPath;
  path->path.pathtype = T_CustomScan;
  path->flags = CUSTOMPATH_SUPPORT_PROJECTION;
  path->methods = &methods;
  return path;
}

}  // namespace

Path* make_group_path(Path* scans, const JoinFilterPaths* join) {
  CustomPath* group = make_path(kGroupPathMethods, scans);
  group->custom_paths = lappend(NIL, scans);
  if (join == nullptr) return &group->path;
  group->custom_private = store_source(join->about);
  for (Path* child : {join->test, join->source}) {
    if (child == nullptr) continue;
    group->custom_paths = lappend(group->custom_paths, child);
    group->path.parallel_safe = group->path.parallel_safe && child->parallel_safe;
  }
  return &group->path;
}

Path* make_candidate_path(const Path* scan) {
  Path* path = &make_path(kCandidatePathMethods, scan)->path;
  path->rows = 1;
  path->startup_cost = path->total_cost = 0;
  return path;
}

}  // namespace gpuivfpq
