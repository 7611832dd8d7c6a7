// Estimates how the distances from a query to an index's rows are distributed, from what training
// measured. It reads no row and no code, so the planner can afford it.
//
// Training gives a few quantiles of the distance in the prepared space. Between them, the log-odds
// of the share is taken to be linear in the logarithm of the distance. For small shares that is a
// power law, whose exponent is the data's intrinsic dimension.
#pragma once

#include <array>
#include <cstdint>
#include <span>

#include "model/calibration.h"

namespace gpuivfpq {

// Radii are in the operator's units. No estimate is NaN, and a NaN radius holds every row.
class DistanceDistribution {
 public:
  // `trained_rows` is the number of rows that the profile was calibrated on. A query that is empty,
  // has another dimension or cannot be coded is taken to be like a typical row.
  DistanceDistribution(const Profile& profile, uint64_t trained_rows,
                       std::span<const float> query = {});

  // Returns the share of the rows that lie within the radius.
  double share_within(double radius) const;
  // Returns the share of the rows that a range search reads from the table, because their codes
  // cannot rule them out.
  double share_read(double radius) const;
  // Returns the share of the rows that an exact scan reads to find the 10 nearest.
  double share_read_for_neighbours() const;

 private:
  struct Quantile {
    double distance;  // in the prepared space
    double share;
  };

  double prepared_distance(double radius) const;
  double share_at(double distance) const;
  double reach(double distance) const;

  Metric metric_;
  double scale_;
  double norms_ = 1;      // inner product only: the query's norm times that of a typical neighbour
  double error_;          // a typical row's distance from its decoded vector
  double list_diameter_;  // the typical distance between two rows of one list
  std::array<Quantile, 5> quantiles_{};  // both fields increase strictly
};

}  // namespace gpuivfpq
