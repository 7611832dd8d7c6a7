// Works out from the calibration by what rule a search chooses its lists, and what margin it needs,
// at a given depth. A search starts with what its first rows need, and moves to the next stage
// before it passes the depth that its stage covers.
#pragma once

#include <cstdint>
#include <optional>

#include "engine/probe_rule.h"
#include "model/calibration.h"

namespace gpuivfpq {

struct RecallTarget {
  double recall;    // 1 is exact
  uint32_t probes;  // the lists of the first stage; 0 derives them from the recall

  // Returns the share of the true neighbours that may stay unread although their lists were probed.
  double margin_loss() const;
};

// The width of a search. It is enough while fewer than `until` rows have been returned.
struct Stage {
  uint32_t probes = 1;              // the nearest lists, which it probes in any case
  std::optional<ProbeRule> rule{};  // chooses further lists
  uint32_t likely_probes = 1;       // about how many lists that makes for a query like the rows
  float margin = 1;
  uint32_t candidates = 1;  // the number that its first round asks for
  uint64_t until = 0;
};

// `rows` is the number of coded rows in the index, or of those that pass the filter. `depth` is the
// number of rows before the next one that the search is to return.
Stage stage_at(const Profile& profile, const RecallTarget& target, uint64_t rows, uint64_t depth);

}  // namespace gpuivfpq
