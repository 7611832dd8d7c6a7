// Nothing here has a destructor, so it calls PostgreSQL directly.
#include "planner/bitmap_path.h"

#include "executor/filter_costs.h"
#include "planner/path_tree.h"

extern "C" {
#include <catalog/pg_am.h>
}

namespace gpuivfpq {
namespace {

// Finding the first entry of an index, in page reads.
constexpr double kDescentCost = 5;

double cost_of(const Path* bitmap, double row_cost) {
  if (IsA(bitmap, IndexPath)) {
    const auto* scan = reinterpret_cast<const IndexPath*>(bitmap);
    return kDescentCost + row_cost * scan->indexselectivity * bitmap->parent->tuples;
  }
  const List* inputs = IsA(bitmap, BitmapAndPath)
                           ? reinterpret_cast<const BitmapAndPath*>(bitmap)->bitmapquals
                           : reinterpret_cast<const BitmapOrPath*>(bitmap)->bitmapquals;
  double cost = 0;
  for (int i = 0; i < list_length(inputs); ++i)
    cost += cost_of(static_cast<Path*>(list_nth(inputs, i)), row_cost);
  return cost;
}

}  // namespace

// A table's own path list may have dropped its bitmap scan for another path. So the planner is
// shown the table again, with indexes that can only make bitmaps.
BitmapHeapPath* make_bitmap_path(PlannerInfo* root, const IndexOptInfo* index) {
  RelOptInfo* table = index->rel;
  if (!enable_bitmapscan || index->indrestrictinfo == NIL || table->lateral_relids != nullptr)
    return nullptr;
  List* indexes = NIL;
  for (int i = 0; i < list_length(table->indexlist); ++i) {
    const auto* other = list_nth_node(IndexOptInfo, table->indexlist, i);
    if (!other->amhasgetbitmap) continue;
    IndexOptInfo* copy = makeNode(IndexOptInfo);
    *copy = *other;
    copy->amhasgettuple = false;
    indexes = lappend(indexes, copy);
  }
  if (indexes == NIL) return nullptr;

  List* paths = paths_of_indexes(root, table, indexes);
  return paths != NIL ? linitial_node(BitmapHeapPath, paths) : nullptr;
}

double bitmap_cost(const BitmapHeapPath* path) {
  const Path* bitmap = path->bitmapqual;
  const bool one_btree =
      IsA(bitmap, IndexPath) &&
      reinterpret_cast<const IndexPath*>(bitmap)->indexinfo->relam == BTREE_AM_OID;
  return cost_of(bitmap, one_btree ? kBtreeRowCost : kBitmapRowCost);
}

// A Result that tests a constant condition may stand above the scan.
Plan* bitmap_plan_of(Plan* plan) {
  while (!IsA(plan, BitmapHeapScan)) plan = outerPlan(plan);
  return outerPlan(plan);
}

}  // namespace gpuivfpq
