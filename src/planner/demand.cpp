// Nothing here has a destructor, so it calls PostgreSQL directly.
#include "planner/demand.h"

#include <cstring>

extern "C" {
#include <optimizer/clauses.h>
#include <optimizer/paths.h>
#include <utils/fmgroids.h>
}

namespace gpuivfpq {
namespace {

// What the planner assumes for "IN (SELECT ...)", which needs every row to give a no.
constexpr double kSublinkFraction = 0.5;

// The planner tries min() as a subquery with LIMIT 1, and gives its one column this name.
bool stands_for_aggregate(const PlannerInfo* root) {
  if (root->parent_root == nullptr || !root->parent_root->parse->hasAggs ||
      root->processed_tlist == NIL) {
    return false;
  }
  const char* name = linitial_node(TargetEntry, root->processed_tlist)->resname;
  return name != nullptr && std::strcmp(name, "agg_target") == 0;
}

bool sees_last_row(const WindowFunc* function, const WindowClause* window) {
  switch (function->winfnoid) {
    case F_ROW_NUMBER:
    case F_RANK_:
    case F_DENSE_RANK_:
      return false;
    case F_PERCENT_RANK_:
    case F_CUME_DIST_:
    case F_NTILE:
      return true;
    default:
      return (window->frameOptions & FRAMEOPTION_END_UNBOUNDED_FOLLOWING) != 0 ||
             (window->orderClause == NIL && (window->frameOptions & FRAMEOPTION_ROWS) == 0);
  }
}

bool windows_read_all(PlannerInfo* root) {
  if (!root->parse->hasWindowFuncs) return false;
  List* windows = root->parse->windowClause;
  const WindowFuncLists* functions =
      find_window_functions(reinterpret_cast<Node*>(root->processed_tlist), list_length(windows));
  for (int i = 0; i < list_length(windows); ++i) {
    const auto* window = list_nth_node(WindowClause, windows, i);
    List* users = functions->windowFuncs[window->winref];
    if (users == NIL) continue;
    List* order = make_pathkeys_for_sortclauses(
        root, list_concat_copy(window->partitionClause, window->orderClause),
        root->processed_tlist);
    if (!pathkeys_contained_in(order, root->query_pathkeys)) return true;
    for (int j = 0; j < list_length(users); ++j) {
      if (sees_last_row(list_nth_node(WindowFunc, users, j), window)) return true;
    }
  }
  return false;
}

bool has_limit(const PlannerInfo* root) {
  const Node* count = root->parse->limitCount;
  return count != nullptr &&
         !(IsA(count, Const) && reinterpret_cast<const Const*>(count)->constisnull);
}

bool only_appends(const Node* step) {
  if (!IsA(step, SetOperationStmt)) return true;
  const auto* set = reinterpret_cast<const SetOperationStmt*>(step);
  return set->op == SETOP_UNION && set->all && only_appends(set->larg) && only_appends(set->rarg);
}

// The planner hands a LIMIT down to a subquery even past these steps, which may read it whole.
bool is_read_whole(const PlannerInfo* root) {
  for (; !has_limit(root) && root->parent_root != nullptr; root = root->parent_root) {
    const Query* outer = root->parent_root->parse;
    const Node* set = outer->setOperations;
    if (root->tuple_fraction == kSublinkFraction || outer->hasWindowFuncs ||
        (set != nullptr && (outer->sortClause != NIL || !only_appends(set)))) {
      return true;
    }
  }
  return false;
}

}  // namespace

bool may_stop_early(PlannerInfo* root) {
  return root->tuple_fraction > 0 && !is_read_whole(root) && !root->parse->hasAggs &&
         !stands_for_aggregate(root) &&
         pathkeys_contained_in(root->sort_pathkeys, root->query_pathkeys) &&
         !windows_read_all(root);
}

bool is_limited(PlannerInfo* root) {
  return may_stop_early(root) && (has_limit(root) || root->tuple_fraction >= 1);
}

}  // namespace gpuivfpq
