// What EXPLAIN shows of the planner node.
#pragma once

#include "search/scan_statistics.h"

namespace gpuivfpq {

// This raises PostgreSQL errors directly.
void explain_plan(CustomScan* scan, List* ancestors, ExplainState* output);

void explain_statistics(const CustomScan* scan, const ScanStatistics& statistics, uint64_t sorts,
                        ExplainState* output);

}  // namespace gpuivfpq
