#include "executor/node_plan.h"

#include <initializer_list>

namespace gpuivfpq {

void NodePlan::store(CustomScan* scan) const {
  List* numbers = NIL;
  for (const int number : std::initializer_list<int>{
           static_cast<int>(mode), order.nulls_first, order.nan_first, row_security, early_quals,
           covers_early_quals, bitmap_cost, candidates_per_row, toasted, may_sort, subquery_id,
           has_late_policy, index_applies_quals}) {
    numbers = lappend_int(numbers, number);
  }
  List* objects = NIL;
  for (const Oid object :
       {index, join_keys.index, join_keys.equality, subquery_keys.index, subquery_keys.equality})
    objects = lappend_oid(objects, object);
  scan->custom_private = pg::list_of({objects, numbers, index_columns});
  scan->custom_exprs = pg::list_of({query, k, index_conditions, rechecks});
}

NodePlan NodePlan::of(const CustomScan* scan) {
  const List* values = scan->custom_private;
  const List* expressions = scan->custom_exprs;
  const auto* objects = static_cast<List*>(linitial(values));
  const auto number = [values](int place) {
    return list_nth_int(static_cast<List*>(lsecond(values)), place);
  };
  return {.index = linitial_oid(objects),
          .mode = static_cast<NodeMode>(number(0)),
          .order = {number(1) != 0, number(2) != 0},
          .row_security = number(3) != 0,
          .toasted = number(8) != 0,
          .may_sort = number(9) != 0,
          .query = static_cast<Expr*>(linitial(expressions)),
          .k = static_cast<Expr*>(lsecond(expressions)),
          .index_conditions = static_cast<List*>(lthird(expressions)),
          .index_columns = static_cast<List*>(lthird(values)),
          .rechecks = static_cast<List*>(lfourth(expressions)),
          .early_quals = number(4),
          .has_late_policy = number(11) != 0,
          .covers_early_quals = number(5) != 0,
          .index_applies_quals = number(12) != 0,
          .join_keys = {list_nth_oid(objects, 1), list_nth_oid(objects, 2)},
          .subquery_keys = {list_nth_oid(objects, 3), list_nth_oid(objects, 4)},
          .subquery_id = number(10),
          .bitmap_cost = number(6),
          .candidates_per_row = number(7)};
}

}  // namespace gpuivfpq
