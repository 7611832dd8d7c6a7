#include "model/distance_distribution.h"

#include <algorithm>
#include <cmath>
#include <vector>

#include "engine/simd.h"

namespace gpuivfpq {
namespace {

// The lists that hold all but kLosses[kNeighbourhood] of a query's neighbours are its
// neighbourhood. In clustered data that is the query's cluster.
constexpr size_t kNeighbourhood = 3;
// Each quantile is kept this far below the next, in distance and in share.
constexpr double kDistanceStep = 0.999;
constexpr double kShareStep = 0.8;
// This stands in for a distance of zero, which has no logarithm.
constexpr double kLeastDistance = 1e-9;

double log_odds(double share) { return std::log(share / (1 - share)); }

}  // namespace

DistanceDistribution::DistanceDistribution(const Profile& profile, uint64_t trained_rows,
                                           std::span<const float> query)
    : metric_(profile.space.metric()),
      scale_(profile.space.scale()),
      error_(profile.calibration.typical_error()),
      list_diameter_(std::sqrt(2.0) * std::hypot(profile.calibration.typical_residual, error_)) {
  const Space& space = profile.space;
  const Calibration& known = profile.calibration;
  const double row_norm = profile.implied_norm();
  double query_norm = row_norm;
  double from_center = 1;
  if (query.size() == space.dimensions()) {
    std::vector<float> prepared(space.shape().padded());
    const Prepared result = space.prepare(query, prepared.data());
    if (result.kind == RowKind::kCoded) {
      query_norm = result.original_norm;
      from_center = std::sqrt(simd().dot(prepared.data(), prepared.data(), prepared.size()));
    }
  }
  norms_ = row_norm * query_norm;

  // A query that lies beyond every list is that much farther from its neighbours.
  const double outside = std::max(0.0, from_center - known.largest_centroid - list_diameter_);
  const auto neighbour = [&](size_t curve) {
    const double rank = known.curves[curve].median_rank;
    return Quantile{outside + std::sqrt(profile.squared_distance_at_norm(rank, row_norm)),
                    Calibration::kDepths[curve] / static_cast<double>(trained_rows + 1)};
  };
  const double neighbourhood =
      known.curves[1].probes[kNeighbourhood] / static_cast<double>(space.shape().lists);
  // Rows lie at a typical distance of 1 from the center, in directions unrelated to the query's.
  quantiles_ = {neighbour(0), neighbour(1), Quantile{outside + list_diameter_, neighbourhood / 2},
                Quantile{std::hypot(from_center, 1), 0.5}, Quantile{from_center + 1.5, 0.99}};

  // Where lists are too small to hold 100 neighbours, the neighbourhood says nothing new.
  if (!(quantiles_[2].distance > quantiles_[1].distance &&
        quantiles_[2].share > quantiles_[1].share)) {
    quantiles_[2] = quantiles_[1];
  }
  for (size_t i = quantiles_.size() - 1; i-- > 0;) {
    const Quantile& next = quantiles_[i + 1];
    Quantile& quantile = quantiles_[i];
    quantile.distance =
        std::min(kDistanceStep * next.distance, std::max(kLeastDistance, quantile.distance));
    quantile.share = std::min(kShareStep * next.share, quantile.share);
  }
}

double DistanceDistribution::prepared_distance(double radius) const {
  if (metric_ == Metric::kEuclidean) return std::max(radius, 0.0) * scale_;
  const double cosine_distance = metric_ == Metric::kCosine ? radius : radius / norms_ + 1;
  return std::sqrt(2 * std::max(cosine_distance, 0.0)) * scale_;
}

double DistanceDistribution::share_at(double distance) const {
  size_t above = 1;
  while (above + 1 < quantiles_.size() && quantiles_[above].distance < distance) ++above;
  const Quantile& low = quantiles_[above - 1];
  const Quantile& high = quantiles_[above];
  const double along = std::log(distance / low.distance) / std::log(high.distance / low.distance);
  const double odds = log_odds(low.share) + along * (log_odds(high.share) - log_odds(low.share));
  const double share = 1 / (1 + std::exp(-odds));
  return std::isnan(share) ? 1 : share;
}

// Returns the distance up to which rows are read, in a search for those within `distance`. A row is
// read if its estimate is within the radius plus its error. A decoded vector lies nearer to its
// centroid than the row does, so the squared estimate of a distant row is too small by the squared
// error. That of a row at the query itself is too large by as much.
double DistanceDistribution::reach(double distance) const {
  const double estimate = std::pow(distance + error_, 2);
  const double error = error_ * error_;
  const double distant = estimate + error;
  const double near = (estimate - error) / (1 - 2 * error / (list_diameter_ * list_diameter_));
  return std::sqrt(near >= 0 && near < distant ? near : distant);
}

double DistanceDistribution::share_within(double radius) const {
  return share_at(prepared_distance(radius));
}

double DistanceDistribution::share_read(double radius) const {
  return share_at(reach(prepared_distance(radius)));
}

double DistanceDistribution::share_read_for_neighbours() const {
  return share_at(reach(quantiles_[0].distance));
}

}  // namespace gpuivfpq
