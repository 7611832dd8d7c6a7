// The phases of a build, as pg_stat_progress_create_index shows them.
#pragma once

#include "postgres/progress.h"

namespace gpuivfpq {

enum class BuildPhase : int64 {
  kSampling = PROGRESS_CREATEIDX_SUBPHASE_INITIALIZE + 1,
  kTrainingLists,
  kTrainingCodebooks,
  kTryingRotation,
  kEncoding,
  kCalibrating,
  kLogging,
  kCarrying,
};

inline void report_phase(BuildPhase phase, uint64 done = 0, uint64 total = 0) {
  pg::report_progress(done, total);
  pgstat_progress_update_param(PROGRESS_CREATEIDX_SUBPHASE, static_cast<int64>(phase));
}

}  // namespace gpuivfpq
