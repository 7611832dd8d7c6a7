// Shows how far the current phase of a build has come, in pg_stat_progress_create_index.
#pragma once

#include "postgres/server.h"

namespace gpuivfpq::pg {

// Sets blocks_done and blocks_total, whose unit depends on the phase.
inline void report_progress(uint64 done, uint64 total) {
  const int fields[] = {PROGRESS_SCAN_BLOCKS_DONE, PROGRESS_SCAN_BLOCKS_TOTAL};
  const int64 values[] = {static_cast<int64>(done), static_cast<int64>(total)};
  pgstat_progress_update_multi_param(lengthof(fields), fields, values);
}

}  // namespace gpuivfpq::pg
