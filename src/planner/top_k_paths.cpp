// Nothing here has a destructor, so it calls PostgreSQL directly.
#include "planner/top_k_paths.h"

#include <algorithm>

#include "planner/cost.h"
#include "planner/filter_paths.h"
#include "planner/node_path.h"
#include "planner/path_tree.h"
#include "planner/top_k.h"

extern "C" {
#include <optimizer/paramassign.h>
#include <optimizer/pathnode.h>
#include <optimizer/paths.h>
#include <optimizer/tlist.h>
}

namespace gpuivfpq {
namespace {

// In a table of fewer rows, no way of applying a filter saves much.
constexpr double kFewRows = 1000;
// A top-k of more than this share of the table is left to the estimates.
constexpr double kLargestShare = 0.05;

Path* without_projection(Path* path) {
  return IsA(path, ProjectionPath) ? castNode(ProjectionPath, path)->subpath : path;
}

class TopKPlanner {
 public:
  TopKPlanner(PlannerInfo* root, RelOptInfo* final_relation, QueryKind kind)
      : root_(root),
        final_(final_relation),
        order_(top_k_order(root)),
        k_(kind == QueryKind::kTopK ? top_k_count(root) : nullptr) {}

  // Changes a finished path if it has a shape that allows it.
  void rewrite(Path*& finished) {
    Path* path = finished;
    const bool changed = k_ == nullptr ? use_node(path, {NodeMode::kCursor})
                                       : IsA(path, LimitPath) && choose_rows(*copy_for_input(path));
    if (!changed) return;
    if (k_ != nullptr)
      path->parallel_safe =
          path->parallel_safe && castNode(LimitPath, path)->subpath->parallel_safe;
    // Only the inner Limit may evaluate a volatile count.
    if (is_volatile_) castNode(LimitPath, path)->limitCount = nullptr;
    finished = path;
  }

 private:
  bool follows_distance(const Path* path) const {
    return path->pathkeys != NIL && linitial(path->pathkeys) == linitial(order_);
  }

  // Returns the sort key in terms of the path's own tables.
  Expr* sort_key_for(const Path* path) const {
    return sort_key_in(root_, linitial_node(PathKey, order_), path->parent, path->pathtarget);
  }

  // Where a path stands, as seen from the top.
  struct Place {
    NodeMode mode;
    const JoinFilterPaths* join = nullptr;  // for the nested loops above
    bool in_append = false;
  };

  // Returns how many of the inputs it changed.
  int use_node_in_each(List*& inputs, const Path* append, Place place) {
    place.in_append = true;
    inputs = list_copy(inputs);
    int changed = 0;
    for (int i = 0; i < list_length(inputs); ++i) {
      auto* input = static_cast<Path*>(list_nth(inputs, i));
      // An input in another order gets a Sort of its own, which reads all of it.
      if (!pathkeys_contained_in(append->pathkeys, input->pathkeys) || !use_node(input, place))
        continue;
      lfirst(list_nth_cell(inputs, i)) = input;
      ++changed;
    }
    return changed;
  }

  // Takes the scan of a table, or of all its partitions.
  bool use_node_for_table(Path*& path, const Place& place) {
    int nodes = 1;
    if (IsA(path, MergeAppendPath)) {
      auto* append = copy_as<MergeAppendPath>(path);
      nodes = use_node_in_each(append->subpaths, path, place);
    } else if (IsA(path, AppendPath)) {
      auto* append = copy_as<AppendPath>(path);
      nodes = use_node_in_each(append->subpaths, path, place);
    } else {
      const IndexPath* scan = index_scan_of(path);
      if (scan == nullptr) return false;
      NodeRequest request = request_for(scan, sort_key_for(path), place.mode);
      request.k = is_volatile_ ? nullptr : k_;
      request.join = place.join;
      path = replace_with_node(root_, path, request);
    }
    if (place.in_append || nodes == 0) return nodes > 0;
    if (place.join != nullptr || (nodes > 1 && IS_SIMPLE_REL(path->parent))) {
      hand_up_distance(path);
      path = make_group_path(path, place.join);
    }
    return true;
  }

  // Replaces the index scans from which the path has its order. Returns false if there are none.
  bool use_node(Path*& path, Place place) {
    // A LockRows passes on its input's order, but claims none, since it may return newer versions.
    if (!follows_distance(path) && !IsA(path, LockRowsPath) && !IsA(path, LimitPath)) return false;
    std::optional<JoinFilterPaths> join;
    if (IsA(path, NestPath) && place.join == nullptr && !place.in_append) {
      join = make_join_filter(root_, castNode(NestPath, path));
      if (join) place.join = &*join;
    }
    Path** input = copy_for_input(path);
    if (input == nullptr) return use_node_for_table(path, place);
    if (!use_node(*input, place)) return false;
    if (IsA(path, NestPath)) shrink_memoize(castNode(NestPath, path));
    if (IsA(path, ProjectionPath) || IsA(path, NestPath)) hand_up_distance(*input);
    path->parallel_safe = path->parallel_safe && (*input)->parallel_safe;
    return true;
  }

  // Adds the distance to a scan's or a join's output, so that the node above need not compute it.
  void hand_up_distance(Path* path) const {
    // An append gives its inputs the sort key by itself.
    if (!IsA(path, CustomPath) && !IsA(path, NestPath) && inputs_of_append(path) == NIL) return;
    Expr* distance = sort_key_for(path);
    path->pathtarget = copy_pathtarget(path->pathtarget);
    add_new_column_to_pathtarget(path->pathtarget, distance);
  }

  // Takes the first k rows of a path that is nearly in order, and sorts them.
  Path* limit_and_sort(Path* input) const {
    Node* k = k_;
    const int64 estimate = IsA(k, Const) ? DatumGetInt64(castNode(Const, k)->constvalue) : -1;
    Path* limit =
        &create_limit_path(root_, final_, input, nullptr, k, root_->parse->limitOption, 0, estimate)
             ->path;
    if (estimate == 1 && root_->parse->limitOption != LIMIT_OPTION_WITH_TIES) return limit;
    // The choice among paths has been made, so enable_sort = off must not add its penalty.
    Path* sort = &create_sort_path(root_, final_, limit, order_, -1)->path;
    pg::copy_costs(limit, sort);
    sort->startup_cost = sort->total_cost;
    return sort;
  }

  // WHERE CURRENT OF goes by the row that a LockRows passed on last. The rows are locked below the
  // Sort, so a second LockRows above it, which finds them locked already, tracks a cursor's row.
  Path* track_current_row(Path* sorted) const {
    if (root_->parse->rowMarks == NIL || root_->parent_root != nullptr || !IsA(sorted, SortPath))
      return sorted;
    return &create_lockrows_path(root_, final_, sorted,
                                 static_cast<List*>(copyObjectImpl(root_->rowMarks)),
                                 assign_special_exec_param(root_))
                ->path;
  }

  // Chooses the top-k from the output of the scans and joins, so that the select list and the
  // windows see only those rows, in their true order.
  bool choose_rows_early(Path*& path) {
    if (!is_volatile_ && list_length(order_) == 1 &&
        index_scan_of(without_projection(path)) != nullptr)
      return use_node(path, {NodeMode::kTopK});

    // Without windows the select list may be part of this path, and must move above the Sort.
    PathTarget* output = path->pathtarget;
    PathTarget* sort_input = root_->upper_targets[UPPERREL_DISTINCT];
    const bool postponed =
        !root_->parse->hasWindowFuncs && !equal(output->exprs, sort_input->exprs);
    if (postponed) path = &create_projection_path(root_, path->parent, path, sort_input)->path;
    if (!use_node(path, {NodeMode::kStream})) return false;
    if (!pathkeys_contained_in(order_, path->pathkeys)) {
      Path* input = path;
      path = reinterpret_cast<Path*>(
          create_incremental_sort_path(root_, final_, input, order_, 1, -1));
      pg::copy_costs(input, path);
    }
    path = limit_and_sort(path);
    if (postponed) path = &create_projection_path(root_, final_, path, output)->path;
    return true;
  }

  bool choose_rows_below_windows(Path*& path) {
    // Windows belong to an upper relation, so the first path that does not is a scan or a join.
    if (!IS_UPPER_REL(path->parent)) return choose_rows_early(path);
    Path** input = copy_for_input(path);
    if (input == nullptr || !choose_rows_below_windows(*input)) return false;
    path->parallel_safe = path->parallel_safe && (*input)->parallel_safe;
    return true;
  }

  // `path` is the input of the query's own Limit.
  bool choose_rows(Path*& path) {
    const Query* query = root_->parse;
    if (query->hasWindowFuncs) return choose_rows_below_windows(path);
    // These change the number of rows, or in the case of WITH TIES need the final select list.
    if (query->rowMarks == NIL && query->distinctClause == NIL && !query->hasTargetSRFs &&
        query->limitOption != LIMIT_OPTION_WITH_TIES) {
      return choose_rows_early(path);
    }
    if (!use_node(path, {NodeMode::kStream})) return false;
    path = track_current_row(limit_and_sort(path));
    return true;
  }

  PlannerInfo* root_;
  RelOptInfo* final_;
  List* order_;
  Node* k_;  // null for an approximate cursor
  bool is_volatile_ = contain_volatile_functions(k_);
};

bool scans_our_index(const PlannerInfo* root) {
  for (int number = 1; number < root->simple_rel_array_size; ++number) {
    const RelOptInfo* table = root->simple_rel_array[number];
    for (int i = 0; table != nullptr && i < list_length(table->indexlist); ++i) {
      if (is_gpuivfpq(list_nth_node(IndexOptInfo, table->indexlist, i))) return true;
    }
  }
  return false;
}

// Returns the rows of the table, or of all its partitions.
double rows_in(const PlannerInfo* root, RelOptInfo* table) {
  List* family = family_of(root, table);
  double rows = 0;
  for (int i = 0; i < list_length(family); ++i) {
    const auto* member = list_nth_node(RelOptInfo, family, i);
    if (member->indexlist != NIL && !root->simple_rte_array[member->relid]->inh)
      rows += member->tuples;
  }
  return rows;
}

// Like the planner, it takes a LIMIT whose value is unknown for a tenth of the rows.
Cost cost_under_limit(const PlannerInfo* root, const Path* path) {
  const double share = root->limit_tuples > 0 ? root->limit_tuples / path->rows : 0.1;
  return path->startup_cost + (path->total_cost - path->startup_cost) * std::min(share, 1.0);
}

}  // namespace

// The estimates may favour a sort of the few rows that they expect to pass. If they are right, the
// planner node finds those rows in the same way and costs about as much. If not, it is far cheaper.
void prefer_adaptive_path(PlannerInfo* root, RelOptInfo* input, RelOptInfo* ordered) {
  if (IS_UPPER_REL(input) || root->sort_pathkeys == NIL || root->parse->limitCount == nullptr ||
      root->parse->hasTargetSRFs || !scans_our_index(root))
    return;
  Path* path = adaptive_path(root, input);
  if (path == nullptr || pg::is_disabled(path)) return;
  const double rows = rows_in(root, outermost_input(path)->parent);
  if (rows < kFewRows || root->limit_tuples > kLargestShare * rows) return;

  Cost least = INFINITY;
  for (int i = 0; i < list_length(ordered->pathlist); ++i)
    least =
        std::min(least, cost_under_limit(root, static_cast<Path*>(list_nth(ordered->pathlist, i))));
  path = &create_projection_path(root, input, path, input->reltarget)->path;
  if (!pathkeys_contained_in(root->sort_pathkeys, path->pathkeys)) {
    path = reinterpret_cast<Path*>(create_incremental_sort_path(
        root, ordered, path, root->sort_pathkeys, 1, root->limit_tuples));
  }
  if (pg::is_disabled(path) || cost_under_limit(root, path) <= least) return;
  path = &create_projection_path(root, ordered, path, root->upper_targets[UPPERREL_ORDERED])->path;
  path->startup_cost = path->total_cost = 0.9 * least;
  add_path(ordered, path);
}

void finish_top_k_paths(PlannerInfo* root, RelOptInfo* output) {
  if (root->sort_pathkeys == NIL || !scans_our_index(root)) return;
  const QueryKind kind = kind_of_query(root);
  if (kind == QueryKind::kExact) return;
  TopKPlanner planner(root, output, kind);
  for (int i = 0; i < list_length(output->pathlist); ++i) {
    auto* path = static_cast<Path*>(list_nth(output->pathlist, i));
    planner.rewrite(path);
    lfirst(list_nth_cell(output->pathlist, i)) = path;
  }
}

}  // namespace gpuivfpq
