// Table rows on their way to the encoder, prepared, in memory that their reader owns.
#pragma once

#include <span>

#include "engine/rows.h"
#include "model/space.h"

namespace gpuivfpq {

struct RowBatch {
  struct Label {
    RowId id;
    Prepared prepared;
  };

  // An empty vector is NULL.
  void put(size_t slot, const Space& space, RowId id, std::span<const float> vector) const {
    labels[slot] = {id, vector.empty()
                            ? Prepared{RowKind::kNull, 0}
                            : space.prepare(vector, rows + slot * space.shape().padded())};
  }

  std::span<Label> labels;
  float* rows;  // [labels][padded]
};

}  // namespace gpuivfpq
