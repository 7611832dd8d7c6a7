// Nothing here has a destructor, so it calls PostgreSQL directly.
#include "planner/parallel_paths.h"

#include "planner/path_inputs.h"
#include "planner/path_tree.h"
#include "postgres/settings.h"

extern "C" {
#include <nodes/makefuncs.h>
#include <optimizer/clauses.h>
#include <optimizer/pathnode.h>
#include <optimizer/paths.h>
}

namespace gpuivfpq {
namespace {

// Without the GPU worker, each process would load the index onto the card for itself.
bool workers_can_search() {
  return settings().shared_worker || settings().device() == DeviceChoice::kCpu;
}

// `given` holds the PlannerParamItems that a worker would set.
bool is_safe(PlannerInfo* root, void* expression, const List* given) {
  const auto hide_given = [given](Node* node) -> Node* {
    if (!IsA(node, Param) || castNode(Param, node)->paramkind != PARAM_EXEC) return nullptr;
    for (int i = 0; i < list_length(given); ++i) {
      if (list_nth_node(PlannerParamItem, given, i)->paramId == castNode(Param, node)->paramid)
        return reinterpret_cast<Node*>(makeNullConst(exprType(node), -1, InvalidOid));
    }
    return nullptr;
  };
  return is_parallel_safe(root, pg::replace_nodes(static_cast<Node*>(expression), hide_given));
}

bool is_safe_query(PlannerInfo* root, const List* given);

bool is_safe_scan(PlannerInfo* root, const RelOptInfo* relation, const List* given) {
  if (relation->consider_parallel && relation->subroot == nullptr) return true;
  for (int i = 0; i < list_length(relation->baserestrictinfo); ++i) {
    if (!is_safe(root, list_nth_node(RestrictInfo, relation->baserestrictinfo, i)->clause, given))
      return false;
  }
  if (!is_safe(root, relation->reltarget->exprs, given)) return false;
  if (relation->subroot != nullptr)
    return is_safe_query(relation->subroot, list_concat_copy(given, relation->subplan_params));
  const RangeTblEntry* entry = root->simple_rte_array[relation->relid];
  return entry->rtekind == RTE_RELATION && entry->relkind != RELKIND_FOREIGN_TABLE &&
         entry->tablesample == nullptr && get_rel_persistence(entry->relid) != RELPERSISTENCE_TEMP;
}

// Before PostgreSQL 16, a worker cannot run an init plan.
bool is_safe_query(PlannerInfo* root, const List* given) {
  const Query* query = root->parse;
  if (root->init_plans != NIL || root->minmax_aggs != NIL || query->setOperations != nullptr ||
      !is_safe(root,
               pg::list_of({root->processed_tlist, query->jointree, query->havingQual,
                            query->limitCount, query->limitOffset}),
               given))
    return false;
  for (int number = 1; number < root->simple_rel_array_size; ++number) {
    const RelOptInfo* relation = root->simple_rel_array[number];
    if (relation != nullptr && !is_safe_scan(root, relation, given)) return false;
  }
  return true;
}

bool has_gather(const Path* path) {
  const List* inputs = inputs_of(path);
  for (int i = 0; i < list_length(inputs); ++i) {
    if (has_gather(static_cast<const Path*>(list_nth(inputs, i)))) return true;
  }
  return IsA(path, GatherPath) || IsA(path, GatherMergePath);
}

// The top of a plan decides whether workers get it, and PostgreSQL may yet remove the top.
void mark_safe(Path* path) {
  path->parallel_safe = true;
  const List* inputs = inputs_of(path);
  for (int i = 0; i < list_length(inputs); ++i) mark_safe(static_cast<Path*>(list_nth(inputs, i)));
}

}  // namespace

// The subquery's own path stays unsafe, so no other plan runs it in a worker.
void add_parallel_join_paths(PlannerInfo* root, RelOptInfo* join, RelOptInfo* outer,
                             RelOptInfo* inner, JoinType type, JoinPathExtraData* details) {
  Path* subquery = inner->cheapest_total_path;
  const bool keeps_outer_rows_apart =
      type == JOIN_INNER || type == JOIN_LEFT || type == JOIN_SEMI || type == JOIN_ANTI;
  if (outer->partial_pathlist == NIL || inner->reloptkind != RELOPT_BASEREL ||
      !IsA(subquery, SubqueryScanPath) || subquery->parallel_safe ||
      subquery->param_info == nullptr || !bms_is_subset(PATH_REQ_OUTER(subquery), outer->relids) ||
      !bms_is_empty(join->lateral_relids) || !keeps_outer_rows_apart || !workers_can_search() ||
      !starts_search(subquery) || has_gather(subquery) || !is_safe_scan(root, inner, NIL) ||
      !is_parallel_safe(root, reinterpret_cast<Node*>(
                                  list_concat_copy(details->restrictlist, join->reltarget->exprs))))
    return;
  join->consider_parallel = true;
  copy_as<SubqueryScanPath>(subquery)->path.parallel_safe = true;
  for (int i = 0; i < list_length(outer->partial_pathlist); ++i) {
    auto* rows = static_cast<Path*>(list_nth(outer->partial_pathlist, i));
    JoinCostWorkspace costs;
    initial_cost_nestloop(root, &costs, type, rows, subquery, details);
    NestPath* loop =
        create_nestloop_path(root, join, type, &costs, details, rows, subquery,
                             details->restrictlist,
                             build_join_pathkeys(root, join, type, rows->pathkeys), nullptr);
    add_partial_path(join, &loop->jpath.path);
  }
}

// A subquery in an expression is planned before the relations of the query around it.
void allow_subquery_in_workers(PlannerInfo* root, RelOptInfo* output) {
  const PlannerInfo* parent = root->parent_root;
  if (parent == nullptr || parent->plan_params == NIL || parent->simple_rel_array != nullptr ||
      !root->glob->parallelModeOK || !workers_can_search())
    return;
  for (int i = 0; i < list_length(output->pathlist); ++i) {
    auto* path = static_cast<Path*>(list_nth(output->pathlist, i));
    if (starts_search(path) && !has_gather(path) && is_safe_query(root, parent->plan_params))
      mark_safe(path);
  }
}

}  // namespace gpuivfpq
