// Tells whether part of a query can be planned and run a second time, with the same rows and with
// no side effect. Where it cannot tell, it says no.
//
// It raises PostgreSQL errors directly.
#pragma once

#include "postgres/server.h"

namespace gpuivfpq {

// Asks this of the scans and joins of these relations.
bool is_repeatable_join(PlannerInfo* root, Relids relations);

// Returns whether one plan of them may stop between two rows while another runs.
bool can_pause_join(const PlannerInfo* root, Relids relations);

}  // namespace gpuivfpq
