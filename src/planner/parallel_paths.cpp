// Nothing here has a destructor, so it calls PostgreSQL directly.
#include "planner/parallel_paths.h"

#include <algorithm>

#include "planner/cost.h"
#include "planner/path_inputs.h"
#include "planner/path_tree.h"
#include "planner/threshold.h"
#include "postgres/settings.h"

extern "C" {
#include <nodes/makefuncs.h>
#include <optimizer/clauses.h>
#include <optimizer/pathnode.h>
#include <optimizer/paths.h>
}

namespace gpuivfpq {
namespace {

constexpr double kSearchesPerWorker = 10000;

// Without the GPU worker, each process would load the index onto the card for itself.
bool workers_can_search() {
  return settings().shared_worker || settings().device() == DeviceChoice::kCpu;
}

// Returns whether a relation is searched by a LATERAL subquery or a threshold that uses `outer`.
bool is_searched_for(PlannerInfo* root, const RelOptInfo* relation, Relids outer) {
  if (relation->subroot != nullptr) {
    return bms_overlap(relation->lateral_relids, outer) && relation->pathlist != NIL &&
           starts_search(static_cast<const Path*>(linitial(relation->pathlist)));
  }
  for (int i = 0; i < list_length(relation->indexlist); ++i) {
    auto* index = list_nth_node(IndexOptInfo, relation->indexlist, i);
    const List* balls = is_gpuivfpq(index) ? derive_balls(root, index).joined : NIL;
    for (int j = 0; j < list_length(balls); ++j) {
      if (bms_overlap(list_nth_node(RestrictInfo, balls, j)->clause_relids, outer)) return true;
    }
  }
  return false;
}

bool rows_start_searches(PlannerInfo* root, const RelOptInfo* table) {
  const auto top_of = [](const RelOptInfo* relation) {
    return IS_OTHER_REL(relation) ? relation->top_parent_relids : relation->relids;
  };
  for (int number = 1; number < root->simple_rel_array_size; ++number) {
    const RelOptInfo* other = root->simple_rel_array[number];
    if (other != nullptr && !bms_equal(top_of(other), top_of(table)) &&
        is_searched_for(root, other, top_of(table)))
      return true;
  }
  return root->glob->subplans != NIL && pg::any_node(root->processed_tlist, [&](Node* node) {
           return is_searching_subquery(root, node) &&
                  bms_overlap(pull_varnos(root, node), top_of(table));
         });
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

// A table's parallel_workers option still has the last word.
void add_parallel_scan_path(PlannerInfo* root, RelOptInfo* table, const RangeTblEntry* entry) {
  const auto workers = static_cast<int>(
      std::min<double>(table->rows / kSearchesPerWorker, max_parallel_workers_per_gather));
  if (workers > 0 && table->consider_parallel && table->rel_parallel_workers == -1 &&
      entry->rtekind == RTE_RELATION && !entry->inh && entry->tablesample == nullptr &&
      table->fdwroutine == nullptr && bms_is_empty(table->lateral_relids) && workers_can_search() &&
      rows_start_searches(root, table))
    add_partial_path(table, create_seqscan_path(root, table, nullptr, workers));
}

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
    NestPath* loop = create_nestloop_path(
        root, join, type, &costs, details, rows, subquery, details->restrictlist,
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
