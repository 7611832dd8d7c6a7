// How widely a scan searches as it goes deeper. A scan cannot see LIMIT, so it starts with what ten
// rows need, and widens before it passes each depth that it has provided for.
#pragma once

#include <cstdint>

#include "model/calibration.h"

namespace gpuivfpq {

struct Goal {
  double recall;    // 1 is exact
  uint32_t probes;  // for the first stage; 0 follows the recall
};

struct Stage {
  uint32_t probes;
  float margin;
  uint32_t candidates;  // to ask for at first
  uint64_t until;       // the depth at which the next stage takes over
};

// `rows` is the number of coded rows in the index.
Stage stage_at(const Profile& profile, const Goal& goal, uint64_t rows, uint64_t depth);

}  // namespace gpuivfpq
