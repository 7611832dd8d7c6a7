// Nothing here has a destructor, so it calls PostgreSQL directly.
#include "planner/filter_paths.h"

#include <algorithm>

#include "executor/filter_costs.h"
#include "executor/node_plan.h"
#include "planner/path_tree.h"
#include "planner/repeatable.h"
#include "planner/top_k.h"

extern "C" {
#include <access/sysattr.h>
#include <nodes/makefuncs.h>
#include <optimizer/pathnode.h>
#include <optimizer/tlist.h>
}

namespace gpuivfpq {
namespace {

// Where a join cannot filter the scan, the scan is priced as if it needed this many times the rows
// that the estimates say.
constexpr double kPessimism = 20;

// What is kept for a table or a join.
struct Notes {
  Path* ordered;    // the path in the order of the index
  Path* unordered;  // of a join: its cheapest other path
  List* row_ids;    // of a table under joins: its ctid and tableoid, if the joins pass those on
};

// An upper relation is the place that PostgreSQL gives an extension for state of one query level.
Notes& notes_of(PlannerInfo* root, const RelOptInfo* relation) {
  RelOptInfo* holder = fetch_upper_rel(root, UPPERREL_FINAL, relation->relids);
  if (holder->fdw_private == nullptr) holder->fdw_private = palloc0(sizeof(Notes));
  return *static_cast<Notes*>(holder->fdw_private);
}

bool is_whole_query(const PlannerInfo* root, const RelOptInfo* relation) {
  return bms_is_subset(root->all_baserels, relation->relids);
}

Path* find_ordered(const PlannerInfo* root, const RelOptInfo* relation) {
  for (int i = 0; i < list_length(relation->pathlist); ++i) {
    auto* path = static_cast<Path*>(list_nth(relation->pathlist, i));
    if (path->param_info == nullptr && is_ordered_by_index(root, path)) return path;
  }
  return nullptr;
}

// The planner keeps a path list sorted by cost.
Path* find_unordered(const PlannerInfo* root, const RelOptInfo* relation) {
  for (int i = 0; i < list_length(relation->pathlist); ++i) {
    auto* path = static_cast<Path*>(list_nth(relation->pathlist, i));
    if (path->param_info == nullptr && !is_ordered_by_index(root, path)) return path;
  }
  return nullptr;
}

// Row ids.

bool can_give_row_ids(const RelOptInfo* table) {
  if (table->rtekind != RTE_RELATION || table->fdwroutine != nullptr) return false;
  for (int i = 0; i < list_length(table->pathlist); ++i) {
    const auto* path = static_cast<const Path*>(list_nth(table->pathlist, i));
    if (path->pathtype == T_IndexOnlyScan || path->pathtarget != table->reltarget) return false;
  }
  return true;
}

List* row_ids_of(const RelOptInfo* table) {
  const auto number = static_cast<int>(table->relid);
  return pg::list_of({makeVar(number, SelfItemPointerAttributeNumber, TIDOID, -1, InvalidOid, 0),
                      makeVar(number, TableOidAttributeNumber, OIDOID, -1, InvalidOid, 0)});
}

// A relation's paths all share its target, so they all get the new columns.
List* pass_on_row_ids(const PlannerInfo* root, RelOptInfo* table) {
  List* family = family_of(root, table);
  for (int i = 0; i < list_length(family); ++i) {
    if (!can_give_row_ids(list_nth_node(RelOptInfo, family, i))) return NIL;
  }
  for (int i = 0; i < list_length(family); ++i) {
    auto* member = list_nth_node(RelOptInfo, family, i);
    add_new_columns_to_pathtarget(member->reltarget, row_ids_of(member));
  }
  for (const int column : {SelfItemPointerAttributeNumber, TableOidAttributeNumber}) {
    Relids& needed_by = table->attr_needed[column - table->min_attr];
    needed_by = bms_add_member(needed_by, 0);  // which stands for the query's output
  }
  return row_ids_of(table);
}

// Joins.

bool may_reject_rows(const JoinPath& join) {
  for (int i = 0; i < list_length(join.joinrestrictinfo); ++i) {
    const auto* condition = list_nth_node(RestrictInfo, join.joinrestrictinfo, i);
    if (RINFO_IS_PUSHED_DOWN(condition, join.path.parent->relids)) return true;
  }
  return join.jointype != JOIN_LEFT;
}

// Returns the topmost of a chain of nested loops that may reject a row, or null.
NestPath* last_filter(Path* path) {
  for (; IsA(path, NestPath); path = castNode(NestPath, path)->jpath.outerjoinpath) {
    if (may_reject_rows(castNode(NestPath, path)->jpath)) return castNode(NestPath, path);
  }
  return nullptr;
}

// A candidate's columns are taken from a scan before it knows the distance, so they must be plain.
bool has_plain_output(const Path* scan) {
  const List* inputs = inputs_of_append(scan);
  for (int i = 0; i < list_length(inputs); ++i) {
    if (!has_plain_output(static_cast<const Path*>(list_nth(inputs, i)))) return false;
  }
  for (int i = 0; i < list_length(scan->pathtarget->exprs); ++i) {
    const void* column = list_nth(scan->pathtarget->exprs, i);
    if (!IsA(column, Var) && !IsA(column, Const) && !IsA(column, ConvertRowtypeExpr)) return false;
  }
  return true;
}

bool can_filter(PlannerInfo* root, NestPath* loops) {
  const Path* scan = outermost_input(&loops->jpath.path);
  return scan->parent->reloptkind == RELOPT_BASEREL && has_plain_output(scan) &&
         is_repeatable_join(root, loops->jpath.path.parent->relids);
}

// Returns the path of a source that lists the rows that these joins keep, or null.
Path* row_source(PlannerInfo* root, const NestPath* loops) {
  const RelOptInfo* table = outermost_input(const_cast<Path*>(&loops->jpath.path))->parent;
  return notes_of(root, table).row_ids != NIL ? notes_of(root, loops->jpath.path.parent).unordered
                                              : nullptr;
}

bool has_source(PlannerInfo* root, const NestPath* loops) {
  return can_pause_join(root, loops->jpath.path.parent->relids) &&
         (row_source(root, loops) != nullptr || find_join_key(root, loops));
}

// Returns the pages that a path's table scans read before its first row, or with `whole` in all.
double scanned_pages(const Path* path, bool whole) {
  switch (nodeTag(path)) {
    case T_NestPath:
    case T_MergePath:
    case T_HashPath: {
      const auto* join = reinterpret_cast<const JoinPath*>(path);
      return scanned_pages(join->outerjoinpath, whole || IsA(path, MergePath)) +
             (IsA(path, NestPath) ? 0 : scanned_pages(join->innerjoinpath, true));
    }
    case T_UniquePath:
      return scanned_pages(reinterpret_cast<const UniquePath*>(path)->subpath, true);
    default:
      return whole && path->pathtype == T_SeqScan ? path->parent->pages : 0;
  }
}

// No join filters an exact scan, which would read the whole table if the joins kept too few rows.
// So it is priced as if it did.
void price_exact_joins(PlannerInfo* root, const RelOptInfo* join) {
  for (int i = 0; i < list_length(join->pathlist); ++i) {
    auto* path = static_cast<Path*>(list_nth(join->pathlist, i));
    if (!streams_in_distance_order(path) || last_filter(path) == nullptr) continue;
    if (root->sort_pathkeys == NIL || !is_ordered_by_index(root, path) ||
        kind_of_query(root) == QueryKind::kExact)
      path->startup_cost = path->total_cost;
  }
}

Path* with_candidate(Path* path) {
  if (!IsA(path, NestPath)) return make_candidate_path(path);
  auto* loop = copy_as<NestPath>(path);
  loop->jpath.outerjoinpath = with_candidate(loop->jpath.outerjoinpath);
  shrink_memoize(loop);
  return path;
}

Path* with_output(PlannerInfo* root, Path* path, List* expressions) {
  PathTarget* target = create_empty_pathtarget();
  target->exprs = expressions;
  return &create_projection_path(root, path->parent, path, target)->path;
}

// Keys mostly come from one range of an index, whose pages the planner prices as random reads.
JoinSource describe_source(const Path* source, double candidates_per_row, int rows_per_key) {
  const double cost = rows_per_key == 0 ? source->total_cost
                                        : source->total_cost / random_page_cost +
                                              source->rows * source_row_cost(rows_per_key);
  return {to_plan_integer(cost), to_plan_integer(scanned_pages(source, false)),
          to_plan_integer(candidates_per_row), rows_per_key};
}

}  // namespace

void note_table_paths(PlannerInfo* root, RelOptInfo* table) {
  const bool alone = is_whole_query(root, table);
  if (table->reloptkind != RELOPT_BASEREL || root->sort_pathkeys == NIL ||
      (alone && table->baserestrictinfo == NIL))
    return;
  Path* ordered = find_ordered(root, table);
  if (ordered == nullptr || kind_of_query(root) != QueryKind::kTopK) return;
  Notes& notes = notes_of(root, table);
  // The planner node has no match for a scan by ctid.
  const NodeTag cheapest = static_cast<Path*>(linitial(table->pathlist))->pathtype;
  if (cheapest == T_TidScan || cheapest == T_TidRangeScan) return;
  notes.ordered = copy_scan_or_join(ordered);
  if (!alone) notes.row_ids = pass_on_row_ids(root, table);
}

void note_join_paths(PlannerInfo* root, RelOptInfo* join) {
  price_exact_joins(root, join);
  // The genetic optimizer frees whole joins, and nothing here would know.
  if (join->reloptkind != RELOPT_JOINREL || root->sort_pathkeys == NIL ||
      root->parse->limitCount == nullptr || root->join_search_private != nullptr)
    return;
  Path* ordered = find_ordered(root, join);
  if (ordered == nullptr || kind_of_query(root) != QueryKind::kTopK) return;
  NestPath* filter = last_filter(ordered);
  Path* unordered = find_unordered(root, join);
  Notes& notes = notes_of(root, join);
  notes.unordered = unordered != nullptr ? copy_scan_or_join(unordered) : nullptr;
  const bool adapts = filter == nullptr || (can_filter(root, filter) && has_source(root, filter));
  if (!adapts && is_whole_query(root, join)) {
    const double wanted = root->limit_tuples > 0 ? root->limit_tuples : 1;
    ordered->startup_cost =
        std::max(ordered->startup_cost,
                 ordered->total_cost * std::min(1.0, kPessimism * wanted / join->rows));
  }
  notes.ordered = adapts ? copy_scan_or_join(ordered) : nullptr;
}

Path* adaptive_path(PlannerInfo* root, const RelOptInfo* all_joined) {
  if (IS_SIMPLE_REL(all_joined) && all_joined->baserestrictinfo == NIL) return nullptr;
  Path* path = notes_of(root, all_joined).ordered;
  if (path == nullptr) return nullptr;
  const RelOptInfo* table = outermost_input(path)->parent;
  if (!IS_SIMPLE_REL(table) || notes_of(root, table).ordered == nullptr) return nullptr;
  return last_filter(path) != nullptr || table->baserestrictinfo != NIL ? path : nullptr;
}

std::optional<JoinFilterPaths> make_join_filter(PlannerInfo* root, NestPath* loops) {
  if (!may_reject_rows(loops->jpath) || !can_filter(root, loops)) return std::nullopt;
  RelOptInfo* join = loops->jpath.path.parent;
  const RelOptInfo* table = outermost_input(&loops->jpath.path)->parent;
  JoinFilterPaths paths{with_candidate(&loops->jpath.path), nullptr, {}, {}};
  paths.test->pathtarget = create_empty_pathtarget();

  if (!has_source(root, loops)) return paths;

  paths.key = find_join_key(root, loops);
  Path* whole_join = row_source(root, loops);
  // A descent for each key may read more pages than the planner's own join.
  if (paths.key && whole_join != nullptr && IsA(whole_join, HashPath) &&
      descent_pages(paths.key->others->rows) > scanned_pages(whole_join, true))
    paths.key.reset();
  const double rows = std::max(table->tuples, table->rows);
  if (paths.key) {
    Path* others = paths.key->others;
    paths.source = with_output(root, others, lappend(NIL, paths.key->value));
    paths.about = describe_source(others, rows / join->rows,
                                  to_plan_integer(join->rows / others->rows * rows / table->rows));
  } else {
    paths.source = with_output(root, whole_join, notes_of(root, table).row_ids);
    paths.about = describe_source(whole_join, rows / join->rows, 0);
  }
  return paths;
}

}  // namespace gpuivfpq
