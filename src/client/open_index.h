// An index's metapage, the summary of its directory, and its model, all of one generation.
#pragma once

#include <memory>

#include "client/model_cache.h"
#include "model/sizing.h"
#include "storage/index_file.h"

namespace gpuivfpq {

// The caller takes its snapshot first, so that the clocks cover every row that the snapshot sees.
struct OpenIndex {
  explicit OpenIndex(Relation index)
      : file(index),
        summary(file.summarize()),
        model(file.meta().trained() ? Model::of(file) : nullptr) {}

  IndexFile file;
  DirectorySummary summary;
  std::shared_ptr<Model> model;  // null while the index is untrained, when no engine can search it
};

// Returns whether too few rows are left to train on, so that reading them is quicker than
// searching.
inline bool is_mostly_empty(const OpenIndex& index) {
  // Freed slots come back as candidates, which is slow once there are this many.
  constexpr uint64_t kManySlots = 1 << 16;
  return index.summary.coded_rows < kMinTrainingRows &&
         index.summary.coded_pages * index.file.meta().layout(0).capacity() > kManySlots &&
         index.summary.coded_pages > index.file.meta().shape.lists;
}

}  // namespace gpuivfpq
