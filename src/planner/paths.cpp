// A derived condition is shown to the planner only while it makes an index's paths. The user's own
// stays in the plan as a filter. Nothing here has a destructor, so it calls PostgreSQL directly.
#include "planner/paths.h"

#include "access/callbacks.h"
#include "planner/demand.h"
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
void add_paths(PlannerInfo* root, IndexOptInfo* index, List* derived, bool ordered) {
  RelOptInfo* table = index->rel;
  List* const indexes = table->indexlist;
  List* const conditions = index->indrestrictinfo;
  table->indexlist = lappend(NIL, index);
  index->indrestrictinfo = list_concat_copy(conditions, derived);
  index->amcanorderbyop = ordered;
  create_index_paths(root, table);
  index->amcanorderbyop = true;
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

bool orders_by(PlannerInfo* root, IndexOptInfo* index, const Path* path, Expr* center) {
  const auto* scan = reinterpret_cast<const IndexPath*>(path);
  return IsA(path, IndexPath) && scan->indexinfo == index && scan->indexorderbys != NIL &&
         equal(center_of(root, index, static_cast<Expr*>(linitial(scan->indexorderbys))), center);
}

// Withdraws the scans that are ordered by the distance from `center`, which would read the whole
// table in search of rows beyond its threshold. Returns whether there was one.
bool drop_ordered_paths(PlannerInfo* root, IndexOptInfo* index, Expr* center) {
  List*& paths = index->rel->pathlist;
  const int before = list_length(paths);
  for (int i = before; i-- > 0;) {
    if (orders_by(root, index, static_cast<Path*>(list_nth(paths, i)), center))
      paths = list_delete_nth_cell(paths, i);
  }
  return list_length(paths) < before;
}

// Like an ordered scan, a ball applies the distance to rows that a policy may hide. That tells the
// query nothing: the operator fails on no vector that the index holds unless it fails on all.
void add_threshold_paths(PlannerInfo* root, IndexOptInfo* index) {
  RelOptInfo* table = index->rel;
  List* booleans = pg::kMatchesBooleans ? NIL : derive_booleans(root, index);
  if (booleans != NIL) add_paths(root, index, booleans, true);

  List* conditions = list_concat_copy(table->baserestrictinfo, table->joininfo);
  for (int i = 0; i < list_length(conditions); ++i) {
    auto* condition = list_nth_node(RestrictInfo, conditions, i);
    const bool joins = i >= list_length(table->baserestrictinfo);
    if (joins && !join_clause_is_movable_to(condition, table)) continue;
    const std::optional<Threshold> threshold = match_threshold(root, index, condition->clause);
    if (!threshold) continue;
    // Without a LIMIT this is a range search, which is exact, and any sort comes afterwards.
    const bool same_order = !joins && drop_ordered_paths(root, index, threshold->center);
    add_paths(root, index,
              lappend(list_copy(booleans), make_simple_restrictinfo(root, threshold->ball)),
              same_order && is_limited(root));
  }
}

void offer_paths(PlannerInfo* root, RelOptInfo* table, Index number, RangeTblEntry* entry) {
  if (settings().enable_scan && !entry->inh && entry->tablesample == nullptr &&
      !IS_DUMMY_REL(table)) {
    for (int i = 0; i < list_length(table->indexlist); ++i) {
      auto* index = list_nth_node(IndexOptInfo, table->indexlist, i);
      const bool ours =
          reinterpret_cast<void*>(index->amcostestimate) == reinterpret_cast<void*>(estimate_cost);
      if (ours && (index->indpred == NIL || index->predOK)) {
        add_threshold_paths(root, index);
      }
    }
  }
  if (previous_hook != nullptr) previous_hook(root, table, number, entry);
}

}  // namespace

void install_planner_hook() {
  previous_hook = set_rel_pathlist_hook;
  set_rel_pathlist_hook = offer_paths;
}

}  // namespace gpuivfpq
