// Table rows on their way to the encoder, prepared, in memory that their reader owns.
#pragma once

#include <algorithm>
#include <span>

#include "access/table_reader.h"
#include "model/space.h"

namespace gpuivfpq {

struct RowBatch {
  struct Label {
    RowId id;
    Prepared prepared;
  };

  void put(size_t slot, const Space& space, const TableRow& row) const {
    labels[slot] = {row.id, row.vector.empty()
                                ? Prepared{RowKind::kNull, 0}
                                : space.prepare(row.vector, rows + slot * space.shape().padded())};
    std::ranges::copy(row.words, words + slot * row.words.size());
  }

  std::span<Label> labels;
  float* rows;  // [labels][padded]
  Word* words;  // [labels][filter words]
};

}  // namespace gpuivfpq
