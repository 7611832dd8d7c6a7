// amcostestimate. It reads no page and touches no GPU, so a cached plan suits any state of the
// index.
#include <algorithm>
#include <cmath>

#include "access/callbacks.h"
#include "postgres/settings.h"

namespace gpuivfpq {
namespace {

// One search and the reranking of its first rows, in operator evaluations.
constexpr double kSearchOperations = 2000;

// A scan follows one distance. The planner sorts by any further keys itself.
void keep_first_order_key(IndexPath* path) {
  if (list_length(path->indexorderbys) <= 1) return;
  path->indexorderbys = list_truncate(list_copy(path->indexorderbys), 1);
  path->indexorderbycols = list_truncate(list_copy(path->indexorderbycols), 1);
  path->path.pathkeys = list_truncate(list_copy(path->path.pathkeys), 1);
}

}  // namespace

// TOAST hides most of a table scan's cost from the planner, so an honest price for this scan's
// random reads would always lose. Its price is set against the table scan's own instead: reading
// every row costs a little over twice a scan and sort, and the planner prorates that by LIMIT. The
// index then wins for the tenth of the rows that a generic LIMIT or a cursor is assumed to need.
void estimate_cost(PlannerInfo* root, IndexPath* path, double /*loops*/, Cost* startup, Cost* total,
                   Selectivity* selectivity, double* correlation, double* pages) {
  const IndexOptInfo* index = path->indexinfo;
  const RelOptInfo* table = index->rel;
  *selectivity = clauselist_selectivity(root, add_predicate_to_index_quals(path->indexinfo, NIL),
                                        static_cast<int>(table->relid), JOIN_INNER, nullptr);
  *correlation = 1;  // the planner then adds one sequential pass over the table
  *pages = index->pages;
  if (path->indexorderbys == NIL || !settings().enable_scan) {
    *startup = *total = pg::disable_path(&path->path);
    return;
  }

  keep_first_order_key(path);
  QualCost distance;
  cost_qual_eval(&distance, path->indexorderbys, root);
  const double rows = clamp_row_est(*selectivity * table->tuples);
  const Cost sort = 2 * cpu_operator_cost * std::log2(std::max(rows, 2.0));
  *startup = distance.startup + kSearchOperations * cpu_operator_cost;
  *total = *startup + *selectivity * table->pages * seq_page_cost +
           rows * (cpu_tuple_cost + distance.per_tuple + 2 * sort);
}

}  // namespace gpuivfpq
