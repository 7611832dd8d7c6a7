// An index's metapage, the summary of its directory, and its model, all of one generation.
#pragma once

#include <memory>

#include "client/model_cache.h"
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

}  // namespace gpuivfpq
