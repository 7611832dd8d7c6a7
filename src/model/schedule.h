// How widely a scan searches as it goes deeper. A scan cannot see LIMIT, so it starts with what ten
// rows need, and widens before it passes each depth that it has provided for. It also widens when
// its rows are farther than any that calibration saw, since the curves then say little.
#pragma once

#include <cstdint>

#include "model/calibration.h"

namespace gpuivfpq {

struct Goal {
  double recall;          // 1 is exact
  uint32_t probes;        // for the first stage; 0 follows the recall
  bool refine = false;    // candidates are ranked by their fine codes, not read from the table
  bool filtered = false;  // by the index itself
};

// The next row to be returned.
struct Progress {
  uint64_t depth;
  double rank;  // its distance, as Scoring::rank has it
};

struct Stage {
  uint32_t probes;
  float margin;
  uint32_t candidates;  // to ask for at first
  Progress until;

  bool covers(const Progress& progress) const {
    return progress.depth < until.depth && !(progress.rank > until.rank);
  }
};

// `rows` is the number of coded rows in the index, or of those that pass the filter.
Stage stage_at(const Profile& profile, const Goal& goal, uint64_t rows, const Progress& progress);

// How many rows a scan reads, whatever their keys say, before it returns the one at this depth.
uint64_t read_ahead(const Goal& goal, uint64_t depth);

}  // namespace gpuivfpq
