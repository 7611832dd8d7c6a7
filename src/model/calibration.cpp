#include "model/calibration.h"

#include <algorithm>
#include <cfloat>
#include <cmath>

namespace gpuivfpq {

double Profile::neighbour_norm() const {
  if (space.metric() == Metric::kInnerProduct && calibration.reaches)
    return std::max(FLT_MIN, calibration.reaches->neighbour_norm);
  return implied_norm();
}

// A neighbour's rank is minus its norm times its cosine, and its distance in the prepared space
// gives that cosine.
double Profile::implied_norm() const {
  if (space.metric() != Metric::kInnerProduct) return 1;
  const double cosine = 1 - calibration.typical_neighbour * space.cosine_per_squared();
  const double product = std::max(FLT_MIN, std::abs(calibration.curves[0].median_rank));
  return product / std::max(0.05, std::abs(cosine));
}

double Profile::squared_distance_at_norm(double rank, double norm) const {
  if (space.metric() != Metric::kInnerProduct) return std::max(rank, 0.0);
  return std::clamp(rank / norm + 1, 0.0, 2.0) / space.cosine_per_squared();
}

double Profile::squared_distance(double rank, double largest_norm) const {
  const double usual = neighbour_norm();
  // Format 1 did not record the largest norm, so any norm above the usual one counts there.
  const bool unseen =
      calibration.reaches ? calibration.exceeds_trained_norms(largest_norm) : largest_norm > usual;
  return squared_distance_at_norm(rank, unseen ? largest_norm : usual);
}

double Profile::rank_per_squared() const {
  return space.metric() == Metric::kInnerProduct ? neighbour_norm() * space.cosine_per_squared()
                                                 : 1;
}

}  // namespace gpuivfpq
