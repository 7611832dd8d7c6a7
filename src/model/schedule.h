// Works out from the calibration by what rule a search chooses its lists, and what margin it needs,
// at a given depth. A search starts with what its first rows need, and moves to the next stage
// before it passes the depth that its stage covers.
#pragma once

#include <array>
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

// Gives the ProbeRule::gap for neighbours that lie farther out than those of the rule's
// calibration. Where rows are the chunks of documents, for one, a row has its ten nearest in its
// own list, and the calibrated gap is no guide to the other documents.
struct FarGaps {
  struct Point {
    float ratio;  // of a neighbour's squared distance to CentroidDistances::anchor()
    float gap;
  };
  std::array<Point, 3> points{};  // in rising order of both

  // Interpolates between the points.
  float at(float ratio) const;
};

// The width of a search. It is enough while fewer than `until` rows have been returned.
struct Stage {
  uint32_t probes = 1;              // the nearest lists, which it probes in any case
  std::optional<ProbeRule> rule{};  // chooses further lists
  uint32_t likely_probes = 1;       // about how many lists that makes for a query like the rows
  float margin = 1;
  uint32_t candidates = 1;  // the number that its first round asks for
  uint64_t until = 0;
  FarGaps far_gaps{};
};

// `rows` is the number of coded rows in the index, or of those that pass the filter. `depth` is the
// number of rows before the next one that the search is to return.
Stage stage_at(const Profile& profile, const RecallTarget& target, uint64_t rows, uint64_t depth);

}  // namespace gpuivfpq
