// Nothing here has a destructor, so it calls PostgreSQL directly.
#include "planner/path_inputs.h"

#include "planner/node_path.h"
#include "planner/path_tree.h"

extern "C" {
#include <optimizer/pathnode.h>
}

namespace gpuivfpq {
namespace {

template <class Kind>
List* only_input(const Path* path) {
  return lappend(NIL, reinterpret_cast<const Kind*>(path)->subpath);
}

}  // namespace

List* inputs_of(const Path* path) {
  switch (nodeTag(path)) {
    case T_NestPath:
    case T_HashPath:
    case T_MergePath: {
      const auto* join = reinterpret_cast<const JoinPath*>(path);
      return pg::list_of({join->outerjoinpath, join->innerjoinpath});
    }
    case T_CustomPath:
      return reinterpret_cast<const CustomPath*>(path)->custom_paths;
    case T_AggPath:
      return only_input<AggPath>(path);
    case T_GatherMergePath:
      return only_input<GatherMergePath>(path);
    case T_GatherPath:
      return only_input<GatherPath>(path);
    case T_GroupPath:
      return only_input<GroupPath>(path);
    case T_GroupingSetsPath:
      return only_input<GroupingSetsPath>(path);
    case T_IncrementalSortPath:
    case T_SortPath:
      return only_input<SortPath>(path);
    case T_LimitPath:
      return only_input<LimitPath>(path);
    case T_LockRowsPath:
      return only_input<LockRowsPath>(path);
    case T_MaterialPath:
      return only_input<MaterialPath>(path);
    case T_MemoizePath:
      return only_input<MemoizePath>(path);
    case T_ModifyTablePath:
      return only_input<ModifyTablePath>(path);
    case T_ProjectionPath:
      return only_input<ProjectionPath>(path);
    case T_ProjectSetPath:
      return only_input<ProjectSetPath>(path);
    case T_SubqueryScanPath:
      return only_input<SubqueryScanPath>(path);
    case T_UniquePath:
      return only_input<UniquePath>(path);
    case T_UpperUniquePath:
      return only_input<UpperUniquePath>(path);
    case T_WindowAggPath:
      return only_input<WindowAggPath>(path);
    default:
      return inputs_of_append(path);
  }
}

bool starts_search(const Path* path) {
  check_stack_depth();
  if (is_node_path(path) || index_scan_of(path) != nullptr) return true;
  const List* inputs = inputs_of(path);
  for (int i = 0; i < list_length(inputs); ++i) {
    if (starts_search(static_cast<const Path*>(list_nth(inputs, i)))) return true;
    if (inputs_of_append(path) == NIL) break;
  }
  return false;
}

bool is_searching_subquery(const PlannerInfo* root, Node* node) {
  if (!IsA(node, SubPlan) || castNode(SubPlan, node)->parParam == NIL) return false;
  auto* subquery =
      list_nth_node(PlannerInfo, root->glob->subroots, castNode(SubPlan, node)->plan_id - 1);
  const List* paths = fetch_upper_rel(subquery, UPPERREL_FINAL, nullptr)->pathlist;
  for (int i = 0; i < list_length(paths); ++i) {
    if (starts_search(static_cast<const Path*>(list_nth(paths, i)))) return true;
  }
  return false;
}

}  // namespace gpuivfpq
