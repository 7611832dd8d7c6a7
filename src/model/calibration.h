// What training measured about an index. See docs/design.md, "Calibration".
#pragma once

#include <array>
#include <cstdint>
#include <optional>

#include "model/space.h"

namespace gpuivfpq {

struct Calibration {
  // The curves are sampled at these shares of the true neighbours lost.
  static constexpr std::array kLosses = {0.5, 0.2, 0.1, 0.05, 0.02, 0.01, 0.005, 0.002, 0.001};
  // Curve i covers the ranks after those of curve i - 1, up to kDepths[i].
  static constexpr std::array kDepths = {10U, 100U};
  static constexpr double kHighShare = 0.1;

  using Levels = std::array<float, kLosses.size()>;
  struct Curve {
    Levels probes;   // a fixed number of lists that holds all but that share of the neighbours
    Levels margins;  // Scoring::margin at which all but that share are reranked in time
    // The median, over the queries, of the Scoring::rank of the neighbour at the curve's depth.
    float median_rank;
  };
  // What a ProbeRule needs, for the ranks of one curve.
  struct Reach {
    Levels gaps;  // ProbeRule::gap at which all but that share of the neighbours are probed
    // The median and the upper quartile, over the queries, of the squared distance to the neighbour
    // at the curve's depth, divided by CentroidDistances::anchor().
    float median_ratio;
    float high_ratio;
  };
  struct Reaches {
    std::array<Reach, kDepths.size()> curves;
    // Under inner product, the median norm of a near neighbour, and the largest of any row.
    float neighbour_norm;
    float largest_norm;
  };

  std::array<Curve, kDepths.size()> curves;
  // These norms and distances are in the prepared space.
  float typical_neighbour;  // squared distance to a near neighbour
  float typical_residual;
  float high_error;        // kHighShare of the held-out rows have a larger error
  float usual_error;       // only outliers have a larger error
  float largest_residual;  // the largest norm that any codes decode to
  float largest_codeword;
  float largest_centroid;
  std::optional<Reaches> reaches{};  // format 1 does not store these

  // Returns about the median error.
  float typical_error() const { return 0.9F * high_error; }
  // The tolerances in these three keep values that differ only by rounding from counting.
  bool is_high(float error) const { return error > 1.01F * high_error + 1e-4F; }
  bool is_outlier(float error) const { return error > 1.01F * usual_error + 1e-4F; }
  bool exceeds_trained_norms(double norm) const {
    return reaches && norm > 1.02 * reaches->largest_norm;
  }
};

// Everything that a scan needs to know of a trained index when the GPU holds the quantizer.
struct Profile {
  Space space;
  Calibration calibration;

  // Returns the typical norm of a query's near neighbours under inner product, and otherwise 1.
  double neighbour_norm() const;
  // The same, as the median rank and the distances imply it. It errs on the high side, but agrees
  // with those even where a few rows have far larger norms than the rest.
  double implied_norm() const;
  // Returns the squared distance in the prepared space of a row with this Scoring::rank and norm.
  double squared_distance_at_norm(double rank, double norm) const;
  // The same for a row of neighbour_norm(), unless the search has met one of a `largest_norm` that
  // training never saw. Such rows can win from much farther away.
  double squared_distance(double rank, double largest_norm = 0) const;
  // Returns how much Scoring::rank rises for each unit of that distance.
  double rank_per_squared() const;
};

}  // namespace gpuivfpq
