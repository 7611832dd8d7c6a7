// Puts a batch node below each nested loop, select list and aggregate that starts a search for each
// of its rows. That changes no path's rows, order or cost. The node decides for itself, when the
// query starts, whether it may read ahead.
//
// It raises PostgreSQL errors directly.
#pragma once

#include "postgres/server.h"

namespace gpuivfpq {

// Takes the final relation of a query level, whose paths are otherwise finished.
void add_batch_nodes(PlannerInfo* root, RelOptInfo* output);

}  // namespace gpuivfpq
