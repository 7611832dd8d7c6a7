// Nothing here has a destructor, so it calls PostgreSQL directly.
#include "planner/exact_paths.h"

#include <algorithm>
#include <optional>

#include "planner/cost.h"
#include "planner/node_path.h"
#include "planner/path_tree.h"
#include "planner/threshold.h"
#include "planner/top_k.h"

extern "C" {
#include <optimizer/clauses.h>
#include <optimizer/pathnode.h>
#include <optimizer/paths.h>
}

namespace gpuivfpq {
namespace {

// Just below the share of the rows that PostgreSQL takes an inequality to pass.
constexpr double kLeastJoinedShare = 0.3;

bool may_call_distance(PlannerInfo* root, const IndexOptInfo* index) {
  return may_call(root, castNode(OpExpr, make_distance(index, nullptr))->opfuncid);
}

// Returns the request for a range search, if all the table's thresholds are around one center.
std::optional<NodeRequest> range_request(PlannerInfo* root, const IndexPath* scan) {
  const Balls balls = derive_balls(root, scan->indexinfo);
  if (balls.own == NIL) return std::nullopt;
  auto* center = static_cast<Expr*>(linitial(balls.centers));
  for (int i = 1; i < list_length(balls.centers); ++i) {
    if (!equal(center, list_nth(balls.centers, i))) return std::nullopt;
  }
  return NodeRequest{NodeMode::kRange, center, static_cast<Expr*>(linitial(balls.distances))};
}

// An Index Scan reads each row's vector before the executor tests the row, and cannot turn to
// another index or to a sort. It stays only where none of that could matter.
void replace_index_scan(PlannerInfo* root, Path*& path) {
  if (!IsA(path, IndexPath) || index_scan_of(path) == nullptr || path->param_info != nullptr)
    return;
  const auto* scan = castNode(IndexPath, path);
  std::optional<NodeRequest> request;
  if (scan->indexorderbys == NIL) {
    request = range_request(root, scan);
  } else if (scan->indexinfo->indrestrictinfo != NIL || enable_seqscan) {
    Expr* key = sort_key_in(root, linitial_node(PathKey, path->pathkeys), path->parent,
                            path->parent->reltarget);
    if (key != nullptr) request = request_for(scan, key, NodeMode::kExact);
  }
  if (request && (request->distance != nullptr || may_call_distance(root, scan->indexinfo)))
    path = make_node_path(root, scan, *request);
}

// Returns the B-tree operator family by which the index orders its distances.
Oid sort_family(const IndexOptInfo* index) {
  return get_op_opfamily_sortfamily(castNode(OpExpr, make_distance(index, nullptr))->opno,
                                    index->opfamily[0]);
}

// Returns the request for a sort key that rises with the index's distance, in the key's direction.
std::optional<NodeRequest> order_request(PlannerInfo* root, IndexOptInfo* index, const PathKey* key,
                                         Expr* expression) {
  const std::optional<Line> line = match_line(root, index, expression);
  const bool descending = pg::is_descending(key);
  // A scan cannot evaluate these.
  auto* written = reinterpret_cast<Node*>(expression);
  if (line && (expression_returns_set(written) || contain_agg_clause(written) ||
               contain_window_function(written)))
    return std::nullopt;
  if (!line || line->rounded || key->pk_opfamily != sort_family(index) ||
      descending != (line->slope < 0) ||
      (line->distance == nullptr && !may_call_distance(root, index)))
    return std::nullopt;
  return NodeRequest{.mode = NodeMode::kExact,
                     .query = line->center,
                     .distance = line->distance,
                     .order = {.nulls_first = key->pk_nulls_first, .nan_first = descending}};
}

// Returns the index's exact scan in the order of the distance from `query`, or null. The planner
// makes it for a sort key that it does not otherwise know.
IndexPath* make_ordered_scan(PlannerInfo* root, IndexOptInfo* index, Expr* query) {
  RelOptInfo* table = index->rel;
  EquivalenceMember* member = makeNode(EquivalenceMember);
  member->em_expr = make_distance(index, query);
  member->em_relids = table->relids;
  PathKey* key = makeNode(PathKey);
  key->pk_eclass = makeNode(EquivalenceClass);
  key->pk_eclass->ec_members = lappend(NIL, member);
  key->pk_opfamily = sort_family(index);
  pg::set_ascending(key);

  List* const order = root->query_pathkeys;
  root->query_pathkeys = lappend(NIL, key);
  List* paths = paths_of_indexes(root, table, lappend(NIL, index));
  root->query_pathkeys = order;

  for (int i = 0; i < list_length(paths); ++i) {
    auto* path = static_cast<Path*>(list_nth(paths, i));
    if (index_scan_of(path) != nullptr && path->pathkeys != NIL) return castNode(IndexPath, path);
  }
  return nullptr;
}

void add_linear_order(PlannerInfo* root, IndexOptInfo* index) {
  auto* key = linitial_node(PathKey, root->query_pathkeys);
  Expr* expression = sort_key_in(root, key, index->rel, index->rel->reltarget);
  // PostgreSQL itself matches the operator in its default order.
  if (expression == nullptr ||
      (!key->pk_nulls_first && center_of(root, index, expression) != nullptr))
    return;
  const std::optional<NodeRequest> request = order_request(root, index, key, expression);
  if (!request || contain_var_clause(reinterpret_cast<Node*>(request->query))) return;
  if (const IndexPath* scan = make_ordered_scan(root, index, request->query)) {
    Path* path = make_node_path(root, scan, *request);
    path->pathkeys = lappend(NIL, key);
    add_path(index->rel, path);
  }
}

// A subquery drops the paths that only start sooner, unless it is told that it may stop early. The
// planner withholds that where the outer query has an ORDER BY, a join or a DISTINCT of its own.
void keep_paths_for_outer_limit(PlannerInfo* root) {
  const PlannerInfo* limited = root;
  while (limited != nullptr && limited->parse->limitCount == nullptr)
    limited = limited->parent_root;
  for (PlannerInfo* level = root; limited != nullptr && level != limited;
       level = level->parent_root) {
    if (level->tuple_fraction <= 0) level->tuple_fraction = limited->tuple_fraction;
    for (int number = 1; number < level->simple_rel_array_size; ++number) {
      if (RelOptInfo* relation = level->simple_rel_array[number]) relation->consider_startup = true;
    }
  }
}

bool may_scan(const IndexOptInfo* index) {
  return is_gpuivfpq(index) && (index->indpred == NIL || index->predOK) &&
         index->rel->lateral_relids == nullptr;
}

// The query's own Sort then sees the first k rows for each outer row, among which are its first k.
bool takes_first_rows_of_join(PlannerInfo* root, const RelOptInfo* join) {
  const Query* query = root->parse;
  return bms_is_subset(root->all_baserels, join->relids) &&
         kind_of_query(root) == QueryKind::kTopK && !query->hasWindowFuncs &&
         !query->hasTargetSRFs && query->distinctClause == NIL && query->rowMarks == NIL &&
         query->limitOption != LIMIT_OPTION_WITH_TIES &&
         !contain_volatile_functions(query->limitCount) && root->placeholder_list == NIL;
}

// Returns the inner side of a nested loop that takes its query vector from the outer side.
Path* make_inner_scan(PlannerInfo* root, IndexOptInfo* index, const RelOptInfo* outer,
                      NodeRequest request) {
  Param* unknown = makeNode(Param);
  unknown->paramkind = PARAM_EXEC;
  unknown->paramtype = index->opcintype[0];
  const IndexPath* scan = make_ordered_scan(root, index, &unknown->xpr);
  if (scan == nullptr) return nullptr;
  ParamPathInfo* parameters = get_baserel_parampathinfo(root, index->rel, outer->relids);
  // Under a selective join condition, a hash join or a B-tree reads far less for each outer row.
  if (parameters->ppi_rows < kLeastJoinedShare * index->rel->rows) return nullptr;
  request.k = top_k_count(root);
  Path* path = make_node_path(root, scan, request);
  path->pathkeys = NIL;
  path->param_info = parameters;
  const double all_rows = path->param_info->ppi_rows;
  path->rows = std::min(all_rows, root->limit_tuples > 0 ? root->limit_tuples : 0.1 * all_rows + 1);
  path->total_cost =
      path->startup_cost + (path->total_cost - path->startup_cost) * path->rows / all_rows;
  path->parallel_safe = false;
  return path;
}

}  // namespace

void add_exact_paths(PlannerInfo* root, RelOptInfo* table) {
  bool has_index = false;
  for (int i = 0; i < list_length(table->indexlist); ++i) {
    auto* index = list_nth_node(IndexOptInfo, table->indexlist, i);
    if (!may_scan(index)) continue;
    has_index = true;
    if (root->query_pathkeys != NIL) add_linear_order(root, index);
  }
  for (int i = 0; has_index && i < list_length(table->pathlist); ++i) {
    auto* path = static_cast<Path*>(list_nth(table->pathlist, i));
    replace_index_scan(root, path);
    lfirst(list_nth_cell(table->pathlist, i)) = path;
    if (streams_in_distance_order(path)) keep_paths_for_outer_limit(root);
  }
}

void add_joined_query_paths(PlannerInfo* root, RelOptInfo* join, RelOptInfo* outer,
                            RelOptInfo* inner, JoinPathExtraData* details) {
  if (inner->reloptkind != RELOPT_BASEREL || root->sort_pathkeys == NIL) return;
  for (int i = 0; i < list_length(inner->indexlist); ++i) {
    auto* index = list_nth_node(IndexOptInfo, inner->indexlist, i);
    const RangeTblEntry* entry = root->simple_rte_array[inner->relid];
    if (!may_scan(index) || entry->inh || entry->tablesample != nullptr ||
        outer->cheapest_total_path->param_info != nullptr || !takes_first_rows_of_join(root, join))
      continue;
    auto* key = linitial_node(PathKey, root->sort_pathkeys);
    Expr* expression = sort_key_in(root, key, join, join->reltarget);
    const auto request =
        expression != nullptr ? order_request(root, index, key, expression) : std::nullopt;
    if (!request || !contain_var_clause(reinterpret_cast<Node*>(request->query))) continue;
    // The scan returns the rows that tie in distance. Rounding may make further ones tie in the
    // key.
    if (list_length(root->parse->sortClause) > 1 && request->distance != expression) continue;
    Path* scan = make_inner_scan(root, index, outer, *request);
    if (scan == nullptr) continue;

    JoinCostWorkspace costs;
    initial_cost_nestloop(root, &costs, JOIN_INNER, outer->cheapest_total_path, scan, details);
    NestPath* loop =
        create_nestloop_path(root, join, JOIN_INNER, &costs, details, outer->cheapest_total_path,
                             scan, details->restrictlist, NIL, nullptr);
    // A condition above the scan could reject some of its k rows.
    if (loop->jpath.joinrestrictinfo == NIL) add_path(join, &loop->jpath.path);
  }
}

}  // namespace gpuivfpq
