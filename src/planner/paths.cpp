// Nothing here has a destructor, so it calls PostgreSQL directly.
#include "planner/paths.h"

#include "planner/cost.h"
#include "planner/threshold_rows.h"
#include "postgres/settings.h"

namespace gpuivfpq {
namespace {

// Has the planner make the paths of one index again, as if the table had these conditions too. It
// takes a path's outer relations from its conditions, so they may be join conditions.
void add_paths(PlannerInfo* root, IndexOptInfo* index, List* balls) {
  RelOptInfo* table = index->rel;
  List* const indexes = table->indexlist;
  List* const conditions = index->indrestrictinfo;
  table->indexlist = lappend(NIL, index);
  index->indrestrictinfo = list_concat_copy(conditions, balls);
  create_index_paths(root, table);
  index->indrestrictinfo = conditions;
  table->indexlist = indexes;
}

bool orders_by_distance_first(PlannerInfo* root, IndexOptInfo* index) {
  List* members = linitial_node(PathKey, root->query_pathkeys)->pk_eclass->ec_members;
  for (int i = 0; i < list_length(members); ++i) {
    if (center_of(root, index, list_nth_node(EquivalenceMember, members, i)->em_expr) != nullptr)
      return true;
  }
  return false;
}

// Leaves the index's balls among its conditions, and the query's order cut to its first key.
void offer_index(PlannerInfo* root, IndexOptInfo* index) {
  const bool tie_break = !pg::kOrdersByFirstKey && list_length(root->query_pathkeys) > 1 &&
                         orders_by_distance_first(root, index);
  if (tie_break) root->query_pathkeys = lappend(NIL, linitial(root->query_pathkeys));
  const Balls balls = derive_balls(root, index);
  if (tie_break || balls.own != NIL) add_paths(root, index, balls.own);
  for (int i = 0; i < list_length(balls.joined); ++i)
    add_paths(root, index, lappend(NIL, list_nth(balls.joined, i)));
  correct_rows(root, index, balls);
  if (balls.own != NIL)
    index->indrestrictinfo = list_concat_copy(index->indrestrictinfo, balls.own);
}

}  // namespace

// pg_hint_plan's hook throws a hinted table's paths away, and makes them again under the hint. So
// the previous hook runs while the balls and the shortened order are still in place: its new paths
// then include those offered here, and a hint that forbids them is obeyed.
void offer_index_paths(PlannerInfo* root, RelOptInfo* table, Index number, RangeTblEntry* entry,
                       set_rel_pathlist_hook_type previous_hook) {
  List* const order = root->query_pathkeys;
  List* offered = NIL;
  List* conditions = NIL;
  if (settings().enable_scan && !entry->inh && entry->tablesample == nullptr &&
      !IS_DUMMY_REL(table)) {
    for (int i = 0; i < list_length(table->indexlist); ++i) {
      auto* index = list_nth_node(IndexOptInfo, table->indexlist, i);
      if (!is_gpuivfpq(index) || (index->indpred != NIL && !index->predOK)) continue;
      offered = lappend(offered, index);
      conditions = lappend(conditions, index->indrestrictinfo);
      offer_index(root, index);
    }
  }
  if (entry->inh && !IS_DUMMY_REL(table)) correct_parent_rows(root, table);
  if (previous_hook != nullptr) previous_hook(root, table, number, entry);
  root->query_pathkeys = order;
  for (int i = 0; i < list_length(offered); ++i) {
    list_nth_node(IndexOptInfo, offered, i)->indrestrictinfo =
        static_cast<List*>(list_nth(conditions, i));
  }
}

}  // namespace gpuivfpq
