#include "model/key_errors.h"

#include <algorithm>
#include <cmath>
#include <numbers>
#include <utility>

namespace gpuivfpq {
namespace {

constexpr double kPriorRows = 3;
// Very near a row, its key is a true bound, and so far below its distance. That is no sign of risk,
// so such a row counts as if it were only this many standard deviations off.
constexpr double kMostDeviationsBelow = 4;
// The error of a row that is the query itself always points straight away from it, which says
// nothing of other rows. A row counts as such below this squared distance, relative to its squared
// error.
constexpr double kCopyOfQuery = 0.01;
// Near copies of a row share its error, and so add no evidence. Their errors differ by less than
// the first share, and their cosines by less than the second, in standard deviations.
constexpr float kSameError = 0.03F;
constexpr double kSameCosine = 0.2;
// One candidate stands for a stretch of them, which is this many times shorter than all before it.
constexpr size_t kStretchDivisor = 8;
constexpr double kNegligibleDeviations = 4.5;

}  // namespace

KeyErrors::KeyErrors(const Profile& profile, bool fine_codes)
    : profile_(profile),
      fine_codes_(fine_codes),
      random_deviation_(1 / std::sqrt(profile.space.dimensions())),
      count_(kPriorRows),
      squares_(kPriorRows * random_deviation_ * random_deviation_) {}

float KeyErrors::error_of(const Candidate& candidate) const {
  return fine_codes_ ? profile_.calibration.typical_error() : candidate.error;
}

// Undoes Scoring::key, to get the row's estimate.
KeyErrors::Spread KeyErrors::spread_of(const Scoring& scoring, const Candidate& candidate) const {
  const double key = from_key(candidate.position.key);
  const double squared = profile_.squared_distance(key);
  const double error = error_of(candidate);
  const double across = 2 * std::sqrt(squared) * error;
  const double closeness = error * error / (squared + error * error + across * scoring.margin);
  const double margin = scoring.margin + std::max(0.0F, scoring.close_margin - scoring.margin) *
                                             std::min(closeness, 1.0);
  const double estimate = squared + error * error + across * margin;
  const double scale = profile_.rank_per_squared();
  return {key + scale * (estimate + error * error - squared),
          scale * 2 * error * std::sqrt(estimate)};
}

// An outlier's key has a wider margin of its own, so it neither tells of the others nor is at risk.
void KeyErrors::add(const Scoring& scoring, const Candidate& candidate, double true_rank) {
  const double cosine = spread_of(scoring, candidate).cosine_at(true_rank);
  if (error_of(candidate) > scoring.usual_error || !std::isfinite(cosine)) return;
  const float error = error_of(candidate);
  if (profile_.squared_distance(true_rank) < kCopyOfQuery * error * error) return;
  const bool same_error = std::abs(error - std::exchange(last_error_, error)) <= kSameError * error;
  const bool same_cosine =
      std::abs(cosine - std::exchange(last_cosine_, cosine)) < kSameCosine * random_deviation_;
  if (same_error && same_cosine) return;
  double bounded = std::clamp(cosine, -1.0, 1.0);
  // Few rows are this far off, so the others are spared the square root.
  if (bounded < -kMostDeviationsBelow * random_deviation_) {
    const double spread = std::max(random_deviation_, std::sqrt(squares_ / count_));
    bounded = std::max(bounded, -kMostDeviationsBelow * spread);
  }
  ++count_;
  sum_ += bounded;
  squares_ += bounded * bounded;
}

// Reranking favours the rows that are nearer than their codes say, so the rank lies between the
// candidate's key and the middle of its spread.
double KeyErrors::rank_in_place_of(const Scoring& scoring, const Candidate& candidate) const {
  const double key = from_key(candidate.position.key);
  const double middle = spread_of(scoring, candidate).middle;
  return error_of(candidate) <= scoring.usual_error && middle > key ? (key + middle) / 2 : key;
}

bool KeyErrors::few_are_nearer(const Scoring& scoring, std::span<const Candidate> unread,
                               size_t further, double rank, double allowed) const {
  if (scoring.margin >= 1) return true;
  const double mean = sum_ / count_;
  // Few rows leave both the mean and the variance uncertain.
  const double deviation = std::sqrt((squares_ / count_ - mean * mean) * (1 + 3 / count_));

  double expected = 0;
  double chance = 0;
  for (size_t at = 0, stretch = 0; at < unread.size(); at += stretch) {
    stretch = std::min(unread.size() - at, 1 + at / kStretchDivisor);
    const Candidate& candidate = unread[at + stretch / 2];
    const double needed = (spread_of(scoring, candidate).cosine_at(rank) - mean) / deviation;
    // Copies of one vector share a key, and are all nearer or all farther.
    const bool copy = at > 0 && unread[at - 1].position.key == candidate.position.key;
    const bool at_risk =
        !copy && error_of(candidate) <= scoring.usual_error && needed < kNegligibleDeviations;
    chance = at_risk ? std::erfc(needed / std::numbers::sqrt2) / 2 : 0;
    expected += chance * static_cast<double>(stretch);
    if (expected > allowed) return false;
  }
  return expected + chance * static_cast<double>(further) <= allowed;
}

}  // namespace gpuivfpq
