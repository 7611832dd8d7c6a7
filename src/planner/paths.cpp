// A derived condition is shown to the planner only while it makes an index's paths. The user's own
// stays in the plan as a filter. Nothing here has a destructor, so it calls PostgreSQL directly.
#include "planner/paths.h"

#include "planner/cost.h"
#include "planner/threshold.h"
#include "postgres/settings.h"

extern "C" {
#include <catalog/pg_operator.h>
#include <nodes/makefuncs.h>
#include <optimizer/paths.h>
#include <optimizer/restrictinfo.h>
}

namespace gpuivfpq {
namespace {

set_rel_pathlist_hook_type previous_hook = nullptr;

// The planner takes a path's outer relations from its conditions, so these may be join conditions.
void add_paths(PlannerInfo* root, IndexOptInfo* index, List* derived) {
  RelOptInfo* table = index->rel;
  List* const indexes = table->indexlist;
  List* const conditions = index->indrestrictinfo;
  table->indexlist = lappend(NIL, index);
  index->indrestrictinfo = list_concat_copy(conditions, derived);
  create_index_paths(root, table);
  index->indrestrictinfo = conditions;
  table->indexlist = indexes;
}

// "column = true" or "column = false", for a condition that says so in other words; or null.
Expr* as_equality(IndexOptInfo* index, Expr* condition) {
  bool value = true;
  if (is_notclause(condition)) {
    condition = get_notclausearg(condition);
    value = false;
  } else if (IsA(condition, BooleanTest)) {
    const auto* test = reinterpret_cast<const BooleanTest*>(condition);
    if (test->booltesttype != IS_TRUE && test->booltesttype != IS_FALSE) return nullptr;
    condition = test->arg;
    value = test->booltesttype == IS_TRUE;
  }
  for (int column = 1; column < index->nkeycolumns; ++column) {
    if (!match_index_to_operand(reinterpret_cast<Node*>(condition), column, index)) continue;
    return make_opclause(BooleanEqualOperator, BOOLOID, false, condition,
                         reinterpret_cast<Expr*>(makeBoolConst(value, false)), InvalidOid,
                         InvalidOid);
  }
  return nullptr;
}

List* derive_booleans(PlannerInfo* root, IndexOptInfo* index) {
  List* derived = NIL;
  for (int i = 0; i < list_length(index->indrestrictinfo); ++i) {
    auto* condition = list_nth_node(RestrictInfo, index->indrestrictinfo, i);
    if (!restriction_is_securely_promotable(condition, index->rel)) continue;
    if (Expr* equality = as_equality(index, condition->clause)) {
      derived = lappend(derived, make_simple_restrictinfo(root, equality));
    }
  }
  return derived;
}

// A threshold may match no row, and a scan that cannot see it then reads the whole table. So this
// index's ordered scans make way for one that can, and unordered ones lose their quick start.
void expect_no_match(const IndexOptInfo* index) {
  List*& paths = index->rel->pathlist;
  for (int i = list_length(paths); i-- > 0;) {
    auto* path = static_cast<Path*>(list_nth(paths, i));
    const auto* scan = reinterpret_cast<const IndexPath*>(path);
    if (IsA(path, IndexPath) && scan->indexinfo == index && scan->indexorderbys != NIL) {
      paths = list_delete_nth_cell(paths, i);
    } else if (path->pathkeys == NIL) {
      path->startup_cost = path->total_cost;
    }
  }
}

void add_derived_paths(PlannerInfo* root, IndexOptInfo* index) {
  const Balls balls = derive_balls(root, index);
  List* derived = list_concat(pg::kMatchesBooleans ? NIL : derive_booleans(root, index), balls.own);
  if (balls.own != NIL) expect_no_match(index);
  if (derived != NIL) add_paths(root, index, derived);
  for (int i = 0; i < list_length(balls.joined); ++i) {
    add_paths(root, index, lappend(list_copy(derived), list_nth(balls.joined, i)));
  }
}

void offer_paths(PlannerInfo* root, RelOptInfo* table, Index number, RangeTblEntry* entry) {
  if (settings().enable_scan && !entry->inh && entry->tablesample == nullptr &&
      !IS_DUMMY_REL(table)) {
    for (int i = 0; i < list_length(table->indexlist); ++i) {
      auto* index = list_nth_node(IndexOptInfo, table->indexlist, i);
      if (is_gpuivfpq(index) && (index->indpred == NIL || index->predOK))
        add_derived_paths(root, index);
    }
  }
  if (previous_hook != nullptr) previous_hook(root, table, number, entry);
}

}  // namespace

void install_path_hook() {
  previous_hook = set_rel_pathlist_hook;
  set_rel_pathlist_hook = offer_paths;
}

}  // namespace gpuivfpq
