// Reads a table with parallel workers, which detoast and check the vectors and pass them on. The
// leader does nothing but consume them.
#pragma once

#include <optional>

#include "access/table_reader.h"

namespace gpuivfpq {

// How many workers are worth starting for this many bytes of vectors, within the user's limits.
int choose_workers(Relation table, Relation index, double bytes);

// Returns the number of table rows; or nothing, having read none, if no worker could be started.
// `queue_bytes` is the shared memory for vectors on their way.
std::optional<double> read_in_parallel(Relation table, Relation index, IndexInfo* info,
                                       uint32_t dimensions, int workers, size_t queue_bytes,
                                       const TableReader::Visitor& visit);

}  // namespace gpuivfpq
