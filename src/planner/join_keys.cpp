// Nothing here has a destructor, so it calls PostgreSQL directly.
#include "planner/join_keys.h"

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

bool has_key_indexes(const Path* scan, const JoinKey& key) {
  const List* inputs = inputs_of_append(scan);
  for (int i = 0; i < list_length(inputs); ++i) {
    if (!has_key_indexes(static_cast<const Path*>(list_nth(inputs, i)), key)) return false;
  }
  return inputs != NIL || index_scan_of(scan) == nullptr || find_key_index(scan, key) != nullptr;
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
                      OidIsValid(key.equality) && OidIsValid(get_array_type(exprType(value))) &&
                      !type_is_array_domain(exprType(value)) && has_key_indexes(scan, key);
  return usable ? std::optional(key) : std::nullopt;
}

const IndexOptInfo* find_key_index(const Path* scan, const JoinKey& key) {
  RelOptInfo* table = scan->parent;
  auto* column = static_cast<Node*>(list_nth(scan->pathtarget->exprs, key.column));
  const Oid collation = castNode(OpExpr, key.condition->clause)->inputcollid;
  if (!restriction_is_securely_promotable(key.condition, table)) return nullptr;
  for (int i = 0; i < list_length(table->indexlist); ++i) {
    auto* index = list_nth_node(IndexOptInfo, table->indexlist, i);
    if (index->relam == BTREE_AM_OID && !index->hypothetical && index->indpred == NIL &&
        match_index_to_operand(column, 0, index) && index->indexcollations[0] == collation &&
        get_op_opfamily_strategy(key.equality, index->opfamily[0]) == BTEqualStrategyNumber)
      return index;
  }
  return nullptr;
}

}  // namespace gpuivfpq
