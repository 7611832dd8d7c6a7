// The ambulkdelete and amvacuumcleanup callbacks. Neither reads the table.
#include "access/callbacks.h"
#include "postgres/row_id.h"
#include "storage/changes.h"
#include "training_queue/requests.h"

namespace gpuivfpq {
namespace {

IndexBulkDeleteResult* count(IndexVacuumInfo* info, IndexBulkDeleteResult* result, uint64_t rows) {
  if (result == nullptr) result = static_cast<IndexBulkDeleteResult*>(palloc0(sizeof *result));
  result->num_pages = RelationGetNumberOfBlocks(info->index);
  result->num_index_tuples = static_cast<double>(rows);
  return result;
}

}  // namespace

IndexBulkDeleteResult* delete_tuples(IndexVacuumInfo* info, IndexBulkDeleteResult* result,
                                     IndexBulkDeleteCallback is_dead, void* state) {
  const VacuumCounts removal = pg::guard([&] {
    return remove_rows(IndexFile(info->index), info->strategy, [&](RowId id) {
      ItemPointerData tid = to_tid(id);
      return pg::call([&] { return is_dead(&tid, state); });
    });
  });
  result = count(info, result, removal.kept);
  result->tuples_removed += static_cast<double>(removal.removed);
  return result;
}

IndexBulkDeleteResult* finish_vacuum(IndexVacuumInfo* info, IndexBulkDeleteResult* result) {
  pg::guard([&] { consider_training(info->index); });
  if (info->analyze_only) return result;
  return count(info, result, pg::guard([&] { return IndexFile(info->index).summarize().rows(); }));
}

}  // namespace gpuivfpq
