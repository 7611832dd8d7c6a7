// Who may search an index through a function.
#pragma once

#include "postgres/server.h"

namespace gpuivfpq {

// What the planner and the executor would check before an index scan. Raises PostgreSQL errors
// directly.
void check_search_access(Relation index, Relation table, const char* function,
                         const char* row_security_hint);

// The part of that which does not depend on the user: that the index serves the current snapshot.
void require_scannable(Relation index, Relation table);

}  // namespace gpuivfpq
