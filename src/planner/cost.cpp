#include "planner/cost.h"

#include <algorithm>
#include <cmath>

#include "planner/demand.h"
#include "planner/threshold.h"
#include "postgres/settings.h"

extern "C" {
#include <optimizer/paths.h>
#include <utils/datum.h>
}

namespace gpuivfpq {
namespace {

// In operator evaluations: one search and the reranking of its first rows; testing a row's filter
// words; and scoring a row. The last two lie between what they cost on a GPU and on a CPU.
constexpr double kSearchOperations = 2000;
constexpr double kFilterOperations = 0.05;
constexpr double kScoreOperations = 0.2;
// About the share of the rows that a search scores. A filter makes it look through more for them.
constexpr double kProbedShare = 0.02;

bool is_ball(const IndexClause* clause) {
  return clause->indexcol == 0 && IsA(clause->rinfo->clause, OpExpr);
}

// Of anything but constants, only the scan can tell.
bool may_share_center(const IndexPath* path, List* centers) {
  const auto* query =
      static_cast<const Const*>(lsecond(linitial_node(OpExpr, path->indexorderbys)->args));
  for (int i = 0; i < list_length(centers); ++i) {
    const auto* center = static_cast<const Const*>(list_nth(centers, i));
    if (!IsA(query, Const) || !IsA(center, Const) || query->constisnull || center->constisnull ||
        datum_image_eq(query->constvalue, center->constvalue, false, -1)) {
      return true;
    }
  }
  return false;
}

// An ordered scan may miss rows. So it is not for the inner side of a join, nor for a range search,
// nor for a query that wants every row, unless it has an ORDER BY and table scans are off.
bool may_order(PlannerInfo* root, const IndexPath* path) {
  if (!bms_equal(PATH_REQ_OUTER(&path->path), path->path.parent->lateral_relids)) return false;
  const Balls balls = derive_balls(root, path->indexinfo);
  if (is_limited(root)) return balls.own == NIL || may_share_center(path, balls.centers);
  const bool forced = !enable_seqscan && root->sort_pathkeys != NIL && !root->parse->hasAggs;
  return balls.own == NIL && balls.joined == NIL && (forced || may_stop_early(root));
}

// A scan follows one distance. The planner sorts by any further keys itself.
void trim_order_keys(PlannerInfo* root, IndexPath* path) {
  if (path->indexorderbys == NIL) return;
  const int keys = may_order(root, path) ? 1 : 0;
  if (list_length(path->indexorderbys) == keys) return;
  path->indexorderbys = list_truncate(list_copy(path->indexorderbys), keys);
  path->indexorderbycols = list_truncate(list_copy(path->indexorderbycols), keys);
  path->path.pathkeys = list_truncate(list_copy(path->path.pathkeys), keys);
}

// The lowest security level among the conditions that are left to the executor.
Index least_unenforced_level(const IndexPath* path) {
  List* conditions = path->indexinfo->indrestrictinfo;
  Index level = UINT_MAX;
  for (int i = 0; i < list_length(conditions); ++i) {
    auto* condition = list_nth_node(RestrictInfo, conditions, i);
    if (!condition->pseudoconstant &&
        !is_redundant_with_indexclauses(condition, path->indexclauses))
      level = std::min(level, condition->security_level);
  }
  return level;
}

// Counts of the rows that a scan read would show whether a hidden one lies in a ball. So a user's
// ball is kept only if the index also tests each policy.
void trim_balls(IndexPath* path) {
  const Index level = least_unenforced_level(path);
  List* kept = NIL;
  for (int i = 0; i < list_length(path->indexclauses); ++i) {
    auto* clause = list_nth_node(IndexClause, path->indexclauses, i);
    if (!is_ball(clause) || clause->rinfo->security_level <= level) kept = lappend(kept, clause);
  }
  path->indexclauses = kept;
}

struct Conditions {
  List* filters = NIL;
  List* balls = NIL;
};

Conditions conditions_of(const IndexPath* path) {
  Conditions conditions;
  for (int i = 0; i < list_length(path->indexclauses); ++i) {
    const auto* clause = list_nth_node(IndexClause, path->indexclauses, i);
    if (clause->indexcol > 0) {
      conditions.filters = list_concat(conditions.filters, clause->indexquals);
    } else if (is_ball(clause)) {
      conditions.balls = list_concat(conditions.balls, clause->indexquals);
    }
  }
  return conditions;
}

}  // namespace

// TOAST hides most of a table scan's cost from the planner, so an honest price for this scan's
// random reads would always lose. Its price is set against the table scan's own instead: reading
// every row costs a little over twice a scan and sort, and the planner prorates that by LIMIT. The
// index then wins for the tenth of the rows that a generic LIMIT or a cursor is assumed to need.
void estimate_cost(PlannerInfo* root, IndexPath* path, double /*loops*/, Cost* startup, Cost* total,
                   Selectivity* selectivity, double* correlation, double* pages) {
  trim_order_keys(root, path);
  trim_balls(path);
  IndexOptInfo* index = path->indexinfo;
  const RelOptInfo* table = index->rel;
  const auto share_of = [&](List* clauses) {
    return clauselist_selectivity(root, add_predicate_to_index_quals(index, clauses),
                                  static_cast<int>(table->relid), JOIN_INNER, nullptr);
  };
  const auto [filters, balls] = conditions_of(path);
  const bool ordered = path->indexorderbys != NIL;
  *selectivity = share_of(NIL);
  *correlation = 1;  // the planner then adds one sequential pass over the table
  *pages = index->pages;
  if ((!ordered && balls == NIL) || !settings().enable_scan) {
    *startup = *total = pg::disable_path(&path->path);
    return;
  }

  const double indexed = clamp_row_est(*selectivity * table->tuples);
  const Selectivity passing = share_of(filters);
  const double passing_rows = clamp_row_est(passing * table->tuples);
  double operations = kSearchOperations;
  if (filters != NIL) {
    operations += kFilterOperations * indexed *
                  (ordered ? std::min(1.0, kProbedShare * indexed / passing_rows) : 1);
  }
  if (!ordered) {
    // Nothing says how many rows a radius holds, so it is taken to be small.
    operations += kScoreOperations * passing_rows;
    *selectivity = share_of(list_concat_copy(filters, balls));
  } else if (may_stop_early(root)) {
    // Filters lower the price only for a query that wants its first rows.
    *selectivity = passing * (balls != NIL ? DEFAULT_INEQ_SEL : 1);
  }

  QualCost distance;
  cost_qual_eval(&distance, ordered ? path->indexorderbys : balls, root);
  const double rows = clamp_row_est(*selectivity * table->tuples);
  const Cost sort = 2 * cpu_operator_cost * std::log2(std::max(rows, 2.0));
  *startup = distance.startup + operations * cpu_operator_cost;
  *total = *startup + *selectivity * table->pages * seq_page_cost +
           rows * (cpu_tuple_cost + distance.per_tuple + 2 * sort);
}

}  // namespace gpuivfpq
