// Reads the sample on which the lists are trained. It may be far larger than the build's memory, so
// it passes through in batches.
#pragma once

#include <span>

#include "model/kmeans.h"
#include "model/space.h"
#include "table/table_reader.h"

namespace gpuivfpq {

// Passes up to `count` prepared rows to the sink, and none of those that are `taken` already.
// `coded_share` is the share of the table's vectors that can be coded. The sink may throw an
// EngineError, after which the table can be read again.
void read_list_sample(TableReader& table, const Space& space, std::span<const RowId> taken,
                      size_t count, double coded_share, size_t batch_rows, const RowSink& sink);

}  // namespace gpuivfpq
