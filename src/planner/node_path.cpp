// Nothing here has a destructor, so it calls PostgreSQL directly.
#include "planner/node_path.h"

#include "catalog/vector_column.h"
#include "executor/node.h"
#include "planner/bitmap_path.h"
#include "planner/cost.h"
#include "planner/threshold.h"

extern "C" {
#include <nodes/makefuncs.h>
#include <optimizer/clauses.h>
#include <optimizer/paramassign.h>
#include <optimizer/paths.h>
#include <optimizer/restrictinfo.h>
#include <optimizer/tlist.h>
}

namespace gpuivfpq {
namespace {

struct NodePath {
  CustomPath custom;  // its child, if it has one, is a BitmapHeapPath
  const IndexPath* scan;
  NodeRequest request;
  KeyLookup join_keys;
};

Expr* vector_of(const IndexOptInfo* index) {
  return linitial_node(TargetEntry, index->indextlist)->expr;
}

// A test for NULL does not read a TOASTed value.
bool reads_vector(const IndexOptInfo* index, const Expr* condition) {
  const Expr* vector = vector_of(index);
  if (IsA(condition, NullTest) && equal(reinterpret_cast<const NullTest*>(condition)->arg, vector))
    return false;
  return pg::any_node(condition, [&](const Node* node) { return equal(node, vector); });
}

bool is_implied_by_predicate(const IndexOptInfo* index, const RestrictInfo* condition) {
  return list_member_ptr(index->rel->baserestrictinfo, condition) &&
         !list_member_ptr(index->indrestrictinfo, condition);
}

// The table's conditions, as RestrictInfos.
struct Conditions {
  List* rechecks = NIL;  // those that the index tests too
  List* early = NIL;     // those that are tested before a row's vector is read
  List* late = NIL;
  Index late_level = UINT_MAX;  // the lowest security level among those
};

// `all` is in security order. A condition moves ahead of a late one only if that can show nothing.
Conditions sort_conditions(const NodePath& path, List* all) {
  const IndexOptInfo* index = path.scan->indexinfo;
  Conditions conditions;
  for (int i = 0; i < list_length(all); ++i) {
    auto* condition = list_nth_node(RestrictInfo, all, i);
    if (condition->pseudoconstant) continue;
    // Wherever a condition names the distance, it gets the one that the search computed.
    const bool needs_distance = pg::any_node(
        condition->clause, [&](const Node* node) { return equal(node, path.request.distance); });
    if (!needs_distance && is_redundant_with_indexclauses(condition, path.scan->indexclauses)) {
      conditions.rechecks = lappend(conditions.rechecks, condition);
      continue;
    }
    // The node tests an implied condition too, since it also finds rows outside the index.
    const bool implied = is_implied_by_predicate(index, condition);
    const bool late =
        needs_distance || (!implied && reads_vector(index, condition->clause)) ||
        (condition->security_level > conditions.late_level && !condition->leakproof) ||
        (conditions.late != NIL && contain_volatile_functions(reinterpret_cast<Node*>(condition)));
    if (late) conditions.late_level = std::min(conditions.late_level, condition->security_level);
    List*& list = late ? conditions.late : conditions.early;
    list = lappend(list, condition);
  }
  return conditions;
}

// Returns whether the index's predicate and a radius reject every row that the node's quals do.
bool index_applies(PlannerInfo* root, IndexOptInfo* index, const Conditions& conditions) {
  for (int i = 0; i < list_length(conditions.early); ++i) {
    if (!is_implied_by_predicate(index, list_nth_node(RestrictInfo, conditions.early, i)))
      return false;
  }
  return conditions.late == NIL ||
         list_difference_ptr(conditions.late, derive_balls(root, index).own_thresholds) == NIL;
}

// PostgreSQL does this to the node's other expressions, which must still match its scan tuple.
template <class Expression>
Expression* with_nested_loop_parameters(PlannerInfo* root, const NodePath& path,
                                        Expression* value) {
  if (path.custom.path.param_info == nullptr) return value;
  const auto replace = [root](Node* node) -> Node* {
    if (IsA(node, Var) && bms_is_member(castNode(Var, node)->varno, root->curOuterRels))
      return reinterpret_cast<Node*>(replace_nestloop_param_var(root, castNode(Var, node)));
    return nullptr;
  };
  return reinterpret_cast<Expression*>(pg::replace_nodes(reinterpret_cast<Node*>(value), replace));
}

// PostgreSQL makes every expression of the node refer to this list, so wherever the query repeats
// the distance, it gets the one that the search computed.
List* scan_target_list(PlannerInfo* root, const NodePath& path, List* conditions) {
  Expr* distance = with_nested_loop_parameters(root, path, path.request.distance);
  List* expressions = lappend(list_concat_copy(path.scan->path.pathtarget->exprs,
                                               with_nested_loop_parameters(root, path, conditions)),
                              distance);
  List* columns = pull_var_clause(reinterpret_cast<Node*>(expressions), PVC_RECURSE_PLACEHOLDERS);
  return add_to_flat_tlist(NIL, lappend(columns, distance));
}

// `all_conditions` are the table's, in their security order.
Plan* make_plan(PlannerInfo* root, RelOptInfo* table, CustomPath* custom, List* target_list,
                List* all_conditions, List* children) {
  const NodePath& path = *reinterpret_cast<const NodePath*>(custom);
  const IndexOptInfo* index = path.scan->indexinfo;
  const Conditions conditions = sort_conditions(path, all_conditions);
  List* rechecks = extract_actual_clauses(conditions.rechecks, false);
  List* early = extract_actual_clauses(conditions.early, false);
  const Selectivity passing = clauselist_selectivity(
      root, conditions.early, static_cast<int>(table->relid), JOIN_INNER, nullptr);
  const SubqueryKey subquery = find_subquery_key(table, conditions.early);
  NodePlan plan{
      .index = index->indexoid,
      .mode = path.request.mode,
      .order = path.request.order,
      .row_security = root->qual_security_level > 0,
      .toasted = is_toasted(root, index),
      .may_sort = enable_seqscan,
      .query = path.request.query,
      .k = reinterpret_cast<Expr*>(path.request.k),
      .index_conditions = NIL,
      .index_columns = NIL,
      .rechecks = rechecks,
      .early_quals = list_length(early),
      .has_late_policy = conditions.late_level < root->qual_security_level,
      .covers_early_quals =
          predicate_implied_by(index->indpred, list_concat_copy(rechecks, early), false),
      .index_applies_quals = index_applies(root, path.scan->indexinfo, conditions),
      .join_keys = path.join_keys,
      .subquery_keys = subquery.lookup,
      .subquery_id = subquery.plan_id,
      .bitmap_cost = 0,
      .candidates_per_row = to_plan_integer(1 / std::max(passing, 1 / (table->tuples + 1)))};
  for (int i = 0; i < list_length(path.scan->indexclauses); ++i) {
    const auto* clause = list_nth_node(IndexClause, path.scan->indexclauses, i);
    for (int j = 0; j < list_length(clause->indexquals); ++j) {
      plan.index_conditions = lappend(plan.index_conditions,
                                      list_nth_node(RestrictInfo, clause->indexquals, j)->clause);
      plan.index_columns = lappend_int(plan.index_columns, clause->indexcol + 1);
    }
  }

  CustomScan* scan = makeNode(CustomScan);
  if (children != NIL) {
    scan->custom_plans = lappend(NIL, bitmap_plan_of(static_cast<Plan*>(linitial(children))));
    plan.bitmap_cost =
        to_plan_integer(bitmap_cost(linitial_node(BitmapHeapPath, custom->custom_paths)));
  }
  List* quals = list_concat_copy(early, extract_actual_clauses(conditions.late, false));
  scan->scan.plan.targetlist = target_list;
  scan->scan.plan.qual = quals;
  scan->scan.scanrelid = table->relid;
  scan->flags = custom->flags;
  scan->methods = &kNodeMethods;
  scan->custom_scan_tlist = scan_target_list(
      root, path, list_concat(list_concat_copy(quals, rechecks), plan.index_conditions));
  plan.store(scan);
  return &scan->scan.plan;
}

constexpr CustomPathMethods kPathMethods = {kNodeName, make_plan, nullptr};

void set_request(NodePath& path, const NodeRequest& request) {
  path.request = request;
  path.request.join = nullptr;
  if (request.distance == nullptr)
    path.request.distance = make_distance(path.scan->indexinfo, request.query);
  if (request.join != nullptr && request.join->key)
    path.join_keys = lookup_for(&path.scan->path, *request.join->key);
}

}  // namespace

Path* make_node_path(PlannerInfo* root, const IndexPath* scan, const NodeRequest& request) {
  auto* path = static_cast<NodePath*>(palloc0(sizeof(NodePath)));
  path->scan = scan;
  set_request(*path, request);
  path->custom.path = scan->path;
  path->custom.path.type = T_CustomPath;
  path->custom.path.pathtype = T_CustomScan;
  path->custom.flags = CUSTOMPATH_SUPPORT_PROJECTION;
  path->custom.methods = &kPathMethods;
  if (BitmapHeapPath* bitmap = make_bitmap_path(root, scan->indexinfo))
    path->custom.custom_paths = lappend(NIL, bitmap);
  return &path->custom.path;
}

Path* copy_node_path(const Path* path) {
  auto* copy = static_cast<NodePath*>(palloc(sizeof(NodePath)));
  *copy = *reinterpret_cast<const NodePath*>(path);
  return &copy->custom.path;
}

const IndexPath* index_scan_of(const Path* path) {
  if (is_node_path(path)) {
    const auto* node = reinterpret_cast<const NodePath*>(path);
    return node->request.follows_operator ? node->scan : nullptr;
  }
  const auto* scan = reinterpret_cast<const IndexPath*>(path);
  const bool usable = IsA(path, IndexPath) && is_gpuivfpq(scan->indexinfo) &&
                      scan->indextotalcost < pg::kDisabledCost;
  return usable ? scan : nullptr;
}

Path* replace_with_node(PlannerInfo* root, const Path* path, const NodeRequest& request) {
  if (!is_node_path(path)) return make_node_path(root, index_scan_of(path), request);
  Path* copy = copy_node_path(path);
  set_request(*reinterpret_cast<NodePath*>(copy), request);
  return copy;
}

// The planner has put the index's column on the left, whereas the query may have it on the right.
// The sort key may also be another expression altogether, which a condition equates with the
// distance.
NodeRequest request_for(const IndexPath* scan, Expr* sort_key, NodeMode mode) {
  auto* distance = linitial_node(OpExpr, scan->indexorderbys);
  NodeRequest request{mode, static_cast<Expr*>(lsecond(distance->args)), &distance->xpr};
  request.follows_operator = true;
  if (IsA(sort_key, OpExpr)) {
    const auto* written = castNode(OpExpr, sort_key);
    if (written->opno == get_commutator(distance->opno) &&
        equal(linitial(written->args), lsecond(distance->args)) &&
        equal(lsecond(written->args), linitial(distance->args)))
      request.distance = sort_key;
  }
  return request;
}

Expr* make_distance(const IndexOptInfo* index, Expr* query) {
  const Oid type = index->opcintype[0];
  Expr* distance =
      make_opclause(get_opfamily_member(index->opfamily[0], type, type, kDistanceStrategy),
                    FLOAT8OID, false, vector_of(index), query, InvalidOid, InvalidOid);
  set_opfuncid(castNode(OpExpr, distance));
  return distance;
}

bool is_node_path(const Path* path) {
  return IsA(path, CustomPath) &&
         reinterpret_cast<const CustomPath*>(path)->methods == &kPathMethods;
}

}  // namespace gpuivfpq
