// The ambuild and ambuildempty callbacks. src/build does the work.
#include "access/callbacks.h"
#include "build/build_phase.h"
#include "build/loader.h"
#include "storage/index_writer.h"
#include "training_queue/requests.h"

namespace gpuivfpq {
namespace {

IndexBuildResult build(Relation relation, Relation index, IndexInfo* info) {
  note_index_build();
  TableReader table(relation, index, info);
  std::optional<Training> training = train(index, table);
  NewFile file(index, MAIN_FORKNUM);
  file.start();
  const LoadResult loaded =
      load_rows(table, training, file, first_generation(table.metric(), table.words()));
  report_phase(BuildPhase::kLogging);
  file.finish(loaded.meta);
  return loaded.counts;
}

}  // namespace

IndexBuildResult* build_index(Relation table, Relation index, IndexInfo* info) {
  auto* result = static_cast<IndexBuildResult*>(palloc(sizeof(IndexBuildResult)));
  *result = pg::guard([&] { return build(table, index, info); });
  return result;
}

void build_empty_index(Relation index) {
  pg::guard([&] {
    const VectorColumn column(index);
    NewFile file(index, INIT_FORKNUM);
    file.start();
    IndexWriter writer(file, first_generation(column.metric(), FilterColumns(index).words()), {},
                       0);
    writer.finish_lists(column.declared_dimensions());
    file.finish(writer.page());
  });
}

char* build_phase_name(int64 phase) {
  static constexpr std::array kNames = {
      "initializing",       "sampling the table", "training lists",
      "training codebooks", "trying a rotation",  "encoding rows",
      "calibrating",        "writing WAL",        "carrying over rows"};
  static_assert(kNames.size() == static_cast<size_t>(BuildPhase::kCarrying));
  return phase >= 1 && phase <= std::ssize(kNames) ? const_cast<char*>(kNames[phase - 1]) : nullptr;
}

}  // namespace gpuivfpq
