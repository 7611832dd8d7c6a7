// Verifies an index against its table.
#pragma once

#include "postgres/server.h"

namespace gpuivfpq {

// Beyond audit_pages: each row that the snapshot sees must have one entry, which describes it.
void check_index(Relation table, Relation index, Snapshot snapshot);

}  // namespace gpuivfpq
