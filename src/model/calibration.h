// What training measured about an index, as it is stored. docs/design.md, "Calibration".
#pragma once

#include <array>
#include <cstdint>

#include "model/space.h"

namespace gpuivfpq {

struct Calibration {
  // Shares of the true neighbours lost, at which the curves are sampled.
  static constexpr std::array kLosses = {0.5, 0.2, 0.1, 0.05, 0.02, 0.01, 0.005, 0.002, 0.001};
  // Curve i covers the ranks after those of curve i - 1, up to kDepths[i].
  static constexpr std::array kDepths = {10U, 100U};
  static constexpr double kHighShare = 0.1;

  using Levels = std::array<float, kLosses.size()>;
  struct Curve {
    Levels probes;   // lists that hold all but that share of the neighbours
    Levels margins;  // Scoring::margin at which all but that share are reranked in time
    // Scoring::rank of the neighbour at the curve's depth: for half of the queries, and for 99%.
    float median_rank;
    float far_rank;
  };

  std::array<Curve, kDepths.size()> curves;
  // Norms and distances, in the prepared space.
  float typical_neighbour;  // squared
  float typical_residual;
  float high_error;        // kHighShare of the rows like the trained ones have more
  float usual_error;       // hardly any row like the trained ones has more
  float largest_residual;  // that any codes decode to
  float largest_codeword;
  float largest_centroid;
};
static_assert(sizeof(Calibration) == 188);

// All that a scan needs of a trained index when the GPU holds the quantizer.
struct Profile {
  Space space;
  Calibration calibration;
};

}  // namespace gpuivfpq
