// Nothing here has a destructor, so it calls PostgreSQL directly.
#include "planner/threshold_rows.h"

#include <algorithm>

#include "planner/ball_estimate.h"

extern "C" {
#include <optimizer/appendinfo.h>
#include <optimizer/paths.h>
}

namespace gpuivfpq {
namespace {

// Calls `visit(threshold, share)` for each threshold whose ball has an estimate.
template <class Visitor>
void for_each_share(PlannerInfo* root, IndexOptInfo* index, List* balls, List* thresholds,
                    Visitor visit) {
  for (int i = 0; i < list_length(balls); ++i) {
    if (const auto estimate =
            estimate_ball(root, index, list_nth_node(RestrictInfo, balls, i)->clause))
      visit(list_nth_node(RestrictInfo, thresholds, i), estimate->within);
  }
}

// Scales the rows of the table's paths that have these parameters. A partial path has a fixed
// share of the rows, and keeps it.
void scale_paths(const RelOptInfo* table, const ParamPathInfo* parameters, double factor) {
  for (List* paths : {table->pathlist, table->partial_pathlist}) {
    for (int i = 0; i < list_length(paths); ++i) {
      auto* path = static_cast<Path*>(list_nth(paths, i));
      if (path->param_info == parameters) path->rows = clamp_row_est(path->rows * factor);
    }
  }
}

void set_rows(RelOptInfo* table, double rows) {
  scale_paths(table, nullptr, rows / table->rows);
  table->rows = rows;
}

void correct_own(PlannerInfo* root, IndexOptInfo* index, const Balls& balls) {
  RelOptInfo* table = index->rel;
  std::optional<Selectivity> least;
  for_each_share(root, index, balls.own, balls.own_thresholds,
                 [&](RestrictInfo* threshold, Selectivity share) {
                   // Any other value comes from statistics on the expression, or from another
                   // index.
                   if (threshold->norm_selec != DEFAULT_INEQ_SEL) return;
                   threshold->norm_selec = share;
                   least = std::min(least.value_or(1), share);
                 });
  if (!least) return;
  // A bound from below makes a pair with the threshold, and PostgreSQL has a default for the pair.
  const Selectivity passing = std::min(
      *least, clauselist_selectivity(root, table->baserestrictinfo, 0, JOIN_INNER, nullptr));
  set_rows(table, clamp_row_est(passing * table->tuples));
}

// Returns the semijoin or antijoin that the condition belongs to, or null.
const SpecialJoinInfo* semijoin_of(const PlannerInfo* root, const RestrictInfo* condition) {
  for (int i = 0; i < list_length(root->join_info_list); ++i) {
    const auto* join = list_nth_node(SpecialJoinInfo, root->join_info_list, i);
    if ((join->jointype == JOIN_SEMI || join->jointype == JOIN_ANTI) &&
        bms_overlap(condition->clause_relids, join->syn_lefthand) &&
        bms_overlap(condition->clause_relids, join->syn_righthand)) {
      return join;
    }
  }
  return nullptr;
}

// `share` is the share of the pairs of rows that pass. The selectivity of a semijoin is instead the
// share of the outer rows that have a match, which is known only where matches are plentiful.
void set_join_selectivity(const PlannerInfo* root, const RelOptInfo* table, RestrictInfo* threshold,
                          Selectivity share) {
  threshold->norm_selec = share;
  const SpecialJoinInfo* semijoin = semijoin_of(root, threshold);
  if (semijoin == nullptr) {
    threshold->outer_selec = share;
  } else if (bms_is_subset(table->relids, semijoin->syn_righthand)) {
    threshold->outer_selec = std::max(DEFAULT_INEQ_SEL, 1 - 1 / (share * table->rows));
  }
}

// PostgreSQL ignores a join condition's cached selectivity when it sizes a parameterized scan. A
// path that was parameterized by a ball has the ball's threshold among its conditions.
void correct_parameterized(PlannerInfo* root, IndexOptInfo* index, const Balls& balls,
                           ParamPathInfo* parameters) {
  List* others = list_copy(parameters->ppi_clauses);
  Selectivity passing = 1;
  for_each_share(root, index, balls.joined, balls.joined_thresholds,
                 [&](RestrictInfo* threshold, Selectivity share) {
                   if (!list_member_ptr(others, threshold)) return;
                   others = list_delete_ptr(others, threshold);
                   passing = std::min(passing, share);
                 });
  const double rows =
      clamp_row_est(passing * get_parameterized_baserel_size(root, index->rel, others));
  scale_paths(index->rel, parameters, rows / parameters->ppi_rows);
  parameters->ppi_rows = rows;
}

// Calls `visit(child, translation)` for each child that may have rows.
template <class Visitor>
void for_each_child(PlannerInfo* root, const RelOptInfo* parent, Visitor visit) {
  for (int i = 0; i < list_length(root->append_rel_list); ++i) {
    auto* translation = list_nth_node(AppendRelInfo, root->append_rel_list, i);
    if (translation->parent_relid != parent->relid) continue;
    RelOptInfo* child = root->simple_rel_array[translation->child_relid];
    if (child != nullptr && !IS_DUMMY_REL(child)) visit(child, translation);
  }
}

// Returns the mean selectivity of the children's copies of a join condition, over those that have
// one. An untrained partition has none, and is taken to be like the others.
std::optional<Selectivity> share_in_children(PlannerInfo* root, const RelOptInfo* parent,
                                             const RestrictInfo* condition) {
  double rows = 0;
  double passing = 0;
  for_each_child(root, parent, [&](const RelOptInfo* child, AppendRelInfo* translation) {
    for (int i = 0; i < list_length(child->joininfo); ++i) {
      const auto* copy = list_nth_node(RestrictInfo, child->joininfo, i);
      if (copy->norm_selec < 0 ||
          !equal(copy->clause,
                 adjust_appendrel_attrs(root, reinterpret_cast<Node*>(condition->clause), 1,
                                        &translation))) {
        continue;
      }
      rows += child->rows;
      passing += child->rows * copy->norm_selec;
    }
  });
  return rows > 0 ? std::optional(passing / rows) : std::nullopt;
}

}  // namespace

void correct_rows(PlannerInfo* root, IndexOptInfo* index, const Balls& balls) {
  if (balls.own == NIL && balls.joined == NIL) return;
  RelOptInfo* table = index->rel;
  const double rows_before = table->rows;
  correct_own(root, index, balls);
  bool changed = table->rows != rows_before;
  for_each_share(root, index, balls.joined, balls.joined_thresholds,
                 [&](RestrictInfo* threshold, Selectivity share) {
                   set_join_selectivity(root, table, threshold, share);
                   changed = true;
                 });
  for (int i = 0; changed && i < list_length(table->ppilist); ++i)
    correct_parameterized(root, index, balls, list_nth_node(ParamPathInfo, table->ppilist, i));
}

void correct_parent_rows(PlannerInfo* root, RelOptInfo* parent) {
  if (!has_ball_estimates(root)) return;
  // The parent's paths were made from those of its children, and so have the right rows already.
  parent->rows = 0;
  for_each_child(root, parent, [&](const RelOptInfo* child, AppendRelInfo* /*translation*/) {
    parent->rows += child->rows;
  });
  for (int i = 0; i < list_length(parent->joininfo); ++i) {
    auto* condition = list_nth_node(RestrictInfo, parent->joininfo, i);
    if (!is_inequality(condition->clause)) continue;
    if (const std::optional<Selectivity> share = share_in_children(root, parent, condition))
      set_join_selectivity(root, parent, condition, *share);
  }
}

}  // namespace gpuivfpq
