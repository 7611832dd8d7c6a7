// Decides whether training an index would pay. See docs/design.md, "When to train".
#pragma once

#include "storage/health.h"

namespace gpuivfpq {

// Returns why the index should be trained, or null if it should not. Since its last training,
// searches have read `excess_reads` table rows more than is usual.
//
// Without `is_live`, dead rows count like others, so the result only says that a closer look is
// worthwhile.
const char* reason_to_train(const IndexFile& file, uint64_t excess_reads,
                            const IsLive& is_live = nullptr);

// Returns whether a trained index has too few rows for a training, and is so empty that searches
// are better off if it is untrained.
bool should_untrain(const IndexFile& file, const DirectorySummary& summary);

}  // namespace gpuivfpq
