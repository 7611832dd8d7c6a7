// How many of a table's rows a query wants. An ordered scan may miss rows, so it suits only a query
// that stops early.
#pragma once

#include "postgres/server.h"

namespace gpuivfpq {

// Because of a LIMIT or a cursor, with no aggregate, window or other sort that reads all rows
// first.
bool may_stop_early(PlannerInfo* root);

// The same, but not for a cursor alone.
bool is_limited(PlannerInfo* root);

}  // namespace gpuivfpq
