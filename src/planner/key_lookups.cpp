// Nothing here has a destructor, so it calls PostgreSQL directly.
#include "planner/key_lookups.h"

#include "planner/node_path.h"
#include "planner/path_tree.h"

extern "C" {
#include <catalog/pg_am.h>
#include <optimizer/pathnode.h>
#include <optimizer/paths.h>
#include <optimizer/restrictinfo.h>
}

namespace gpuivfpq {
namespace {

// Returns the conditions of the chain that name the searched table, unless one of its joins is an
// outer join or an anti-join.
std::optional<List*> conditions_on(const RelOptInfo* table, const Path* path) {
  List* found = NIL;
  for (; IsA(path, NestPath); path = reinterpret_cast<const JoinPath*>(path)->outerjoinpath) {
    const auto* join = reinterpret_cast<const JoinPath*>(path);
    if (join->jointype != JOIN_INNER && join->jointype != JOIN_SEMI) return std::nullopt;
    const ParamPathInfo* parameters = join->innerjoinpath->param_info;
    List* all = list_concat_copy(join->joinrestrictinfo,
                                 parameters != nullptr ? parameters->ppi_clauses : NIL);
    for (int i = 0; i < list_length(all); ++i) {
      auto* condition = list_nth_node(RestrictInfo, all, i);
      if (bms_overlap(condition->clause_relids, table->relids)) found = lappend(found, condition);
    }
  }
  return found;
}

RelOptInfo* find_relation(PlannerInfo* root, Relids relations) {
  int number = 0;
  return bms_get_singleton_member(relations, &number) ? find_base_rel(root, number)
                                                      : find_join_rel(root, relations);
}

int place_in(const List* expressions, const Expr* column) {
  if (IsA(column, RelabelType)) column = reinterpret_cast<const RelabelType*>(column)->arg;
  for (int i = 0; i < list_length(expressions); ++i) {
    if (equal(list_nth(expressions, i), column)) return i;
  }
  return -1;
}

bool can_be_in_array(const Node* value) {
  return OidIsValid(get_array_type(exprType(value))) && !type_is_array_domain(exprType(value));
}

KeyLookup find_lookup(RelOptInfo* table, RestrictInfo* condition, Node* column, Oid equality,
                      Oid collation) {
  if (!restriction_is_securely_promotable(condition, table)) return {};
  for (int i = 0; i < list_length(table->indexlist); ++i) {
    auto* index = list_nth_node(IndexOptInfo, table->indexlist, i);
    if (index->relam == BTREE_AM_OID && !index->hypothetical && index->indpred == NIL &&
        match_index_to_operand(column, 0, index) && index->indexcollations[0] == collation &&
        get_op_opfamily_strategy(equality, index->opfamily[0]) == BTEqualStrategyNumber)
      return {index->indexoid, equality};
  }
  return {};
}

bool has_key_indexes(const Path* scan, const JoinKey& key) {
  const List* inputs = inputs_of_append(scan);
  for (int i = 0; i < list_length(inputs); ++i) {
    if (!has_key_indexes(static_cast<const Path*>(list_nth(inputs, i)), key)) return false;
  }
  return inputs != NIL || index_scan_of(scan) == nullptr || lookup_for(scan, key).exists();
}

}  // namespace

std::optional<JoinKey> find_join_key(PlannerInfo* root, const NestPath* loops) {
  const Path* scan = outermost_input(const_cast<Path*>(&loops->jpath.path));
  const RelOptInfo* table = scan->parent;
  const std::optional<List*> conditions = conditions_on(table, &loops->jpath.path);
  const RelOptInfo* others =
      find_relation(root, bms_difference(loops->jpath.path.parent->relids, table->relids));
  if (!conditions || list_length(*conditions) != 1 || others == nullptr ||
      others->cheapest_total_path->param_info != nullptr)
    return std::nullopt;

  auto* condition = linitial_node(RestrictInfo, *conditions);
  if (!condition->can_join) return std::nullopt;
  const auto* equality = castNode(OpExpr, condition->clause);
  const bool table_on_left = bms_equal(condition->left_relids, table->relids);
  const JoinKey key{others->cheapest_total_path,
                    static_cast<Expr*>(list_nth(equality->args, table_on_left ? 1 : 0)),
                    place_in(scan->pathtarget->exprs,
                             static_cast<Expr*>(list_nth(equality->args, table_on_left ? 0 : 1))),
                    table_on_left ? equality->opno : get_commutator(equality->opno), condition};
  auto* value = reinterpret_cast<Node*>(key.value);
  // Computing more than a column could fail for a row that the joins would never reach.
  const bool usable = key.column >= 0 && place_in(others->reltarget->exprs, key.value) >= 0 &&
                      OidIsValid(key.equality) && can_be_in_array(value) &&
                      has_key_indexes(scan, key);
  return usable ? std::optional(key) : std::nullopt;
}

KeyLookup lookup_for(const Path* scan, const JoinKey& key) {
  return find_lookup(scan->parent, key.condition,
                     static_cast<Node*>(list_nth(scan->pathtarget->exprs, key.column)),
                     key.equality, castNode(OpExpr, key.condition->clause)->inputcollid);
}

// PostgreSQL has not yet chosen between the two plans that it makes for an EXISTS. The second is
// the hashed one.
SubqueryKey find_subquery_key(RelOptInfo* table, List* conditions) {
  for (int i = 0; i < list_length(conditions); ++i) {
    auto* condition = list_nth_node(RestrictInfo, conditions, i);
    void* clause = condition->clause;
    if (IsA(clause, AlternativeSubPlan))
      clause = llast(static_cast<AlternativeSubPlan*>(clause)->subplans);
    const auto* subquery = static_cast<const SubPlan*>(clause);
    if (!IsA(clause, SubPlan) || !subquery->useHashTable || !IsA(subquery->testexpr, OpExpr))
      continue;
    const auto* equality = castNode(OpExpr, subquery->testexpr);
    if (!can_be_in_array(static_cast<Node*>(lsecond(equality->args)))) continue;
    const KeyLookup lookup =
        find_lookup(table, condition, static_cast<Node*>(linitial(equality->args)), equality->opno,
                    equality->inputcollid);
    if (lookup.exists()) return {subquery->plan_id, lookup};
  }
  return {};
}

}  // namespace gpuivfpq
