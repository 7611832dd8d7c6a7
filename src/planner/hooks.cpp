// Nothing here has a destructor, so it calls PostgreSQL directly.
#include "planner/hooks.h"

#include <utility>

#include "planner/batch_paths.h"
#include "planner/exact_paths.h"
#include "planner/filter_paths.h"
#include "planner/parallel_paths.h"
#include "planner/paths.h"
#include "planner/top_k_paths.h"
#include "postgres/settings.h"

extern "C" {
#include <optimizer/paths.h>
#include <optimizer/planner.h>
}

namespace gpuivfpq {
namespace {

set_rel_pathlist_hook_type previous_table_hook = nullptr;
set_join_pathlist_hook_type previous_join_hook = nullptr;
create_upper_paths_hook_type previous_upper_hook = nullptr;

void on_table_paths(PlannerInfo* root, RelOptInfo* table, Index number, RangeTblEntry* entry) {
  if (settings().enable_scan) add_parallel_scan_path(root, table, entry);
  offer_index_paths(root, table, number, entry, previous_table_hook);
  if (!settings().enable_scan || IS_DUMMY_REL(table) || entry->tablesample != nullptr) return;
  if (!entry->inh) add_exact_paths(root, table);
  note_table_paths(root, table);
}

void on_join_paths(PlannerInfo* root, RelOptInfo* join, RelOptInfo* outer, RelOptInfo* inner,
                   JoinType type, JoinPathExtraData* details) {
  if (previous_join_hook != nullptr) previous_join_hook(root, join, outer, inner, type, details);
  if (!settings().enable_scan) return;
  if (type == JOIN_INNER) add_joined_query_paths(root, join, outer, inner, details);
  add_parallel_join_paths(root, join, outer, inner, type, details);
  note_join_paths(root, join);
}

void on_upper_paths(PlannerInfo* root, UpperRelationKind stage, RelOptInfo* input,
                    RelOptInfo* output, void* details) {
  if (previous_upper_hook != nullptr) previous_upper_hook(root, stage, input, output, details);
  if (stage == UPPERREL_ORDERED) prefer_adaptive_path(root, input, output);
  if (stage != UPPERREL_FINAL) return;
  finish_top_k_paths(root, output);
  add_batch_nodes(root, output);
  allow_subquery_in_workers(root, output);
}

}  // namespace

void install_planner_hooks() {
  previous_table_hook = std::exchange(set_rel_pathlist_hook, on_table_paths);
  previous_join_hook = std::exchange(set_join_pathlist_hook, on_join_paths);
  previous_upper_hook = std::exchange(create_upper_paths_hook, on_upper_paths);
}

}  // namespace gpuivfpq
