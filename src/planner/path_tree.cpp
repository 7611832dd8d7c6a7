// Nothing here has a destructor, so it calls PostgreSQL directly.
#include "planner/path_tree.h"

#include "planner/node_path.h"

extern "C" {
#include <optimizer/paths.h>
}

namespace gpuivfpq {

Path* copy_scan_or_join(Path* path) {
  switch (nodeTag(path)) {
    case T_IndexPath:
      return &copy_as<IndexPath>(path)->path;
    case T_AppendPath:
      return &copy_as<AppendPath>(path)->path;
    case T_MergeAppendPath:
      return &copy_as<MergeAppendPath>(path)->path;
    case T_NestPath:
      return &copy_as<NestPath>(path)->jpath.path;
    case T_HashPath:
      return &copy_as<HashPath>(path)->jpath.path;
    case T_MergePath:
      return &copy_as<MergePath>(path)->jpath.path;
    default:
      return is_node_path(path) ? copy_node_path(path) : nullptr;
  }
}

Path** copy_for_input(Path*& path) {
  switch (nodeTag(path)) {
    case T_LimitPath:
      return &copy_as<LimitPath>(path)->subpath;
    case T_LockRowsPath:
      return &copy_as<LockRowsPath>(path)->subpath;
    case T_ProjectionPath:
      return &copy_as<ProjectionPath>(path)->subpath;
    case T_ProjectSetPath:
      return &copy_as<ProjectSetPath>(path)->subpath;
    case T_IncrementalSortPath:
      return &copy_as<IncrementalSortPath>(path)->spath.subpath;
    case T_UpperUniquePath:
      return &copy_as<UpperUniquePath>(path)->subpath;
    case T_WindowAggPath:
      return &copy_as<WindowAggPath>(path)->subpath;
    case T_NestPath:
      return &copy_as<NestPath>(path)->jpath.outerjoinpath;
    default:
      return nullptr;
  }
}

bool is_ordered_by_index(const PlannerInfo* root, const Path* path) {
  if (path->pathkeys == NIL || linitial(path->pathkeys) != linitial(root->sort_pathkeys))
    return false;
  if (IsA(path, NestPath))
    return is_ordered_by_index(root, reinterpret_cast<const JoinPath*>(path)->outerjoinpath);
  const List* inputs = inputs_of_append(path);
  for (int i = 0; i < list_length(inputs); ++i) {
    if (is_ordered_by_index(root, static_cast<const Path*>(list_nth(inputs, i)))) return true;
  }
  return index_scan_of(path) != nullptr;
}

bool streams_in_distance_order(const Path* path) {
  if (path->pathkeys == NIL) return false;
  if (IsA(path, NestPath))
    return streams_in_distance_order(reinterpret_cast<const JoinPath*>(path)->outerjoinpath);
  const List* inputs = inputs_of_append(path);
  for (int i = 0; i < list_length(inputs); ++i) {
    if (streams_in_distance_order(static_cast<const Path*>(list_nth(inputs, i)))) return true;
  }
  return is_node_path(path) || index_scan_of(path) != nullptr;
}

Expr* sort_key_in(PlannerInfo* root, const PathKey* key, const RelOptInfo* relation,
                  const PathTarget* target) {
  EquivalenceClass* equals = key->pk_eclass;
  if (equals->ec_has_volatile) return nullptr;
  const auto* member = linitial_node(EquivalenceMember, equals->ec_members);
  // The usual case needs no search.
  if (!IS_SIMPLE_REL(relation) || !bms_equal(member->em_relids, relation->relids))
    member = find_computable_ec_member(root, equals, target->exprs, relation->relids, false);
  return member != nullptr ? member->em_expr : nullptr;
}

List* paths_of_indexes(PlannerInfo* root, RelOptInfo* table, List* indexes) {
  const RelOptInfo before = *table;
  table->indexlist = indexes;
  table->pathlist = table->joininfo = NIL;
  table->has_eclass_joins = table->consider_parallel = false;
  create_index_paths(root, table);
  List* paths = table->pathlist;
  *table = before;
  return paths;
}

List* family_of(const PlannerInfo* root, RelOptInfo* table) {
  List* family = lappend(NIL, table);
  for (int number = 1; number < root->simple_rel_array_size; ++number) {
    RelOptInfo* other = root->simple_rel_array[number];
    if (other != nullptr && bms_equal(other->top_parent_relids, table->relids))
      family = lappend(family, other);
  }
  return family;
}

List* inputs_of_append(const Path* path) {
  if (IsA(path, MergeAppendPath)) return reinterpret_cast<const MergeAppendPath*>(path)->subpaths;
  return IsA(path, AppendPath) ? reinterpret_cast<const AppendPath*>(path)->subpaths : NIL;
}

void shrink_memoize(NestPath* loop) {
  constexpr uint32 kFirstEntries = 64;
  Path*& inner = loop->jpath.innerjoinpath;
  if (IsA(inner, MemoizePath)) copy_as<MemoizePath>(inner)->est_entries = kFirstEntries;
}

Path* outermost_input(Path* path) {
  while (IsA(path, NestPath)) path = castNode(NestPath, path)->jpath.outerjoinpath;
  return path;
}

}  // namespace gpuivfpq
