// Nothing here has a destructor, so it calls PostgreSQL directly.
#include "planner/batch_paths.h"

#include "executor/batch_node.h"
#include "planner/path_inputs.h"
#include "planner/path_tree.h"

namespace gpuivfpq {
namespace {

// The node returns its input's own rows, so it cannot project. It lets a cursor scroll.
Plan* make_plan(PlannerInfo* /*root*/, RelOptInfo* /*relation*/, CustomPath* /*path*/,
                List* target_list, List* /*conditions*/, List* children) {
  auto* input = static_cast<Plan*>(linitial(children));
  CustomScan* scan = makeNode(CustomScan);
  scan->scan.plan.targetlist = target_list;
  scan->flags = ExecSupportsBackwardScan(input) ? CUSTOMPATH_SUPPORT_BACKWARD_SCAN : 0;
  scan->methods = &kBatchMethods;
  scan->custom_scan_tlist = static_cast<List*>(copyObjectImpl(input->targetlist));
  outerPlan(scan) = input;
  return &scan->scan.plan;
}

constexpr CustomPathMethods kPathMethods = {kBatchName, make_plan, nullptr};

// A CustomScan's output is resolved without a look at its input, which these need: a window
// function, a column that is a record, and the row id by which a table's partitions are updated.
bool needs_its_own_plan(const Node* node) {
  const auto* column = reinterpret_cast<const Var*>(node);
  return IsA(node, WindowFunc) ||
         (IsA(node, Var) &&
          (column->varno == ROWID_VAR || (column->vartype == RECORDOID && column->varattno != 0)));
}

// Paths share their inputs, so this may be called again for the same one.
void add_batch_node(Path*& input) {
  if (IsA(input, CustomPath) && castNode(CustomPath, input)->methods == &kPathMethods) return;
  if (pg::any_node(input->pathtarget->exprs, needs_its_own_plan)) {
    if (!IsA(input, AppendPath)) return;
    // Each partition has a row id of its own.
    List*& partitions = copy_as<AppendPath>(input)->subpaths;
    partitions = list_copy(partitions);
    for (int i = 0; i < list_length(partitions); ++i) {
      auto* partition = static_cast<Path*>(list_nth(partitions, i));
      add_batch_node(partition);
      lfirst(list_nth_cell(partitions, i)) = partition;
    }
    return;
  }
  CustomPath* batch = makeNode(CustomPath);
  batch->path = *input;
  batch->path.type = T_CustomPath;
  batch->path.pathtype = T_CustomScan;
  batch->path.parallel_aware = false;
  batch->methods = &kPathMethods;
  batch->custom_paths = lappend(NIL, input);
  // PostgreSQL would test a table's constant conditions once more, between the node and its parent.
  batch->path.parent = makeNode(RelOptInfo);
  *batch->path.parent = *input->parent;
  batch->path.parent->baserestrictinfo = NIL;
  input = &batch->path;
}

// Returns whether a path has a subquery search for each input row, which lacks that result.
bool evaluates_search(const PlannerInfo* root, const Path* path, const Path* input) {
  if (root->glob->subplans == NIL) return false;
  const auto is_new = [&](Node* node) {
    return is_searching_subquery(root, node) &&
           !pg::any_node(input->pathtarget->exprs,
                         [node](const Node* given) { return equal(given, node); });
  };
  return pg::any_node(path->pathtarget->exprs, [&](Node* node) {
    return IsA(path, AggPath) ? IsA(node, Aggref) && pg::any_node(node, is_new) : is_new(node);
  });
}

// Returns where the path keeps the input for each of whose rows it searches, or null.
Path** searching_input(const PlannerInfo* root, Path* path) {
  Path** input = nullptr;
  if (IsA(path, NestPath)) {
    JoinPath& join = castNode(NestPath, path)->jpath;
    const Path* inner = join.innerjoinpath;
    return inner->param_info != nullptr && starts_search(inner) ? &join.outerjoinpath : nullptr;
  }
  if (IsA(path, ProjectionPath)) input = &castNode(ProjectionPath, path)->subpath;
  if (IsA(path, ProjectSetPath)) input = &castNode(ProjectSetPath, path)->subpath;
  if (IsA(path, AggPath)) input = &castNode(AggPath, path)->subpath;
  return input != nullptr && evaluates_search(root, path, *input) ? input : nullptr;
}

// A subquery in FROM has had its turn.
void add_below(const PlannerInfo* root, const List* paths) {
  check_stack_depth();
  for (int i = 0; i < list_length(paths); ++i) {
    auto* path = static_cast<Path*>(list_nth(paths, i));
    if (!IsA(path, SubqueryScanPath)) add_below(root, inputs_of(path));
    if (Path** input = searching_input(root, path)) add_batch_node(*input);
  }
}

}  // namespace

void add_batch_nodes(PlannerInfo* root, RelOptInfo* output) {
  add_below(root, output->pathlist);
  add_below(root, output->partial_pathlist);
}

}  // namespace gpuivfpq
