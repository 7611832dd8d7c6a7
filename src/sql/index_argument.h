// Opens the index that a SQL function was given.
#pragma once

#include "postgres/server.h"

namespace gpuivfpq {

inline constexpr const char* kOnePartition =
    "Name the index of one partition; pg_partition_tree() lists them.";

// Reading is for those who may read at least a column of the table, and the others for those who
// may maintain it.
enum class Use { kRead, kCheck, kTrain };

// The locks last as long as the transaction. Raises PostgreSQL errors directly.
Relation open_index(Oid oid, Use use = Use::kRead, const char* partition_hint = kOnePartition);

}  // namespace gpuivfpq
