// Who may search an index through a function.
#pragma once

#include "postgres/server.h"

namespace gpuivfpq {

// What the planner and the executor would check before an index scan. Raises PostgreSQL errors
// directly.
void check_search_access(Relation index, Relation table, const char* function,
                         const char* row_security_hint);

}  // namespace gpuivfpq
