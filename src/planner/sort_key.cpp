// Nothing here has a destructor, so it calls PostgreSQL directly.
#include "planner/sort_key.h"

#include "planner/cost.h"

extern "C" {
#include <nodes/makefuncs.h>
#include <optimizer/planner.h>
#include <optimizer/tlist.h>
}

namespace gpuivfpq {
namespace {

create_upper_paths_hook_type previous_hook = nullptr;

bool projects_ordered_scan(const Path* path) {
  if (!IsA(path, ProjectionPath)) return false;
  const Path* below = reinterpret_cast<const ProjectionPath*>(path)->subpath;
  const auto* scan = reinterpret_cast<const IndexPath*>(below);
  return IsA(below, IndexPath) && is_gpuivfpq(scan->indexinfo) && scan->indexorderbys != NIL;
}

// Any other step may read the key, as WITH TIES does. An outer query cannot see a hidden column.
void blank_key(const PlannerInfo* root, Path* path) {
  const auto* limit = reinterpret_cast<const LimitPath*>(path);
  const bool counts_rows = IsA(path, LimitPath) && limit->limitOption != LIMIT_OPTION_WITH_TIES;
  Path* projection = counts_rows ? limit->subpath : path;
  if (!projects_ordered_scan(projection)) return;
  const TargetEntry* key = get_sortgroupclause_tle(
      linitial_node(SortGroupClause, root->parse->sortClause), root->processed_tlist);
  if (!key->resjunk) return;

  // Other paths share the original.
  PathTarget* target = copy_pathtarget(projection->pathtarget);
  for (int i = 0; i < list_length(target->exprs); ++i) {
    if (get_pathtarget_sortgroupref(target, i) != key->ressortgroupref) continue;
    void*& column = lfirst(list_nth_cell(target->exprs, i));
    column = makeNullConst(exprType(static_cast<const Node*>(column)), -1, InvalidOid);
  }
  path->pathtarget = projection->pathtarget = target;
}

void finish_paths(PlannerInfo* root, UpperRelationKind stage, RelOptInfo* input, RelOptInfo* output,
                  void* extra) {
  if (previous_hook != nullptr) previous_hook(root, stage, input, output, extra);
  if (stage != UPPERREL_FINAL || list_length(root->parse->sortClause) != 1) return;
  for (int i = 0; i < list_length(output->pathlist); ++i)
    blank_key(root, static_cast<Path*>(list_nth(output->pathlist, i)));
}

}  // namespace

void install_sort_key_hook() {
  previous_hook = create_upper_paths_hook;
  create_upper_paths_hook = finish_paths;
}

}  // namespace gpuivfpq
