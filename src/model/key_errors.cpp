#include "model/key_errors.h"

#include <algorithm>
#include <cmath>
#include <numbers>

namespace gpuivfpq {
namespace {

constexpr double kPriorRows = 3;
// Very near a row, its key is a true bound, and so far below its distance. That is no sign of risk,
// so such a row counts as if it were only this many standard deviations off.
constexpr double kMostDeviationsBelow = 4;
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

// For each unit of the cosine, a squared distance falls by twice the error times the distance.
double KeyErrors::rank_per_cosine(double rank, double error) const {
  const double distance = std::max(std::sqrt(profile_.squared_distance(rank)), error);
  return 2 * error * distance * profile_.rank_per_squared();
}

// An outlier's key has a wider margin of its own, so it neither tells of the others nor is at risk.
void KeyErrors::add(float margin, const Candidate& candidate, double true_rank) {
  const float error = error_of(candidate);
  const double cosine =
      margin + (from_key(candidate.position.key) - true_rank) / rank_per_cosine(true_rank, error);
  if (error > profile_.calibration.usual_error || !std::isfinite(cosine)) return;
  const double spread = std::max(random_deviation_, std::sqrt(squares_ / count_));
  const double bounded = std::clamp(cosine, -std::min(1.0, kMostDeviationsBelow * spread), 1.0);
  ++count_;
  sum_ += bounded;
  squares_ += bounded * bounded;
}

// Reranking favours the rows that are nearer than their codes say, so the rank lies between the
// candidate's key and its estimate.
double KeyErrors::rank_in_place_of(float margin, const Candidate& candidate) const {
  const double key = from_key(candidate.position.key);
  return key + margin / 2 * rank_per_cosine(key, error_of(candidate));
}

bool KeyErrors::few_are_nearer(float margin, std::span<const Candidate> unread, size_t further,
                               double rank, double allowed) const {
  if (margin >= 1) return true;
  const double mean = sum_ / count_;
  // Few rows leave both the mean and the variance uncertain.
  const double deviation = std::sqrt((squares_ / count_ - mean * mean) * (1 + 3 / count_));
  const float usual_error = profile_.calibration.usual_error;
  // Returns by how many standard deviations a row would have to be nearer than is usual.
  const auto needed = [&](Key key, double error) {
    return (margin + (from_key(key) - rank) / rank_per_cosine(rank, error) - mean) / deviation;
  };

  double expected = 0;
  double chance = 0;
  for (size_t at = 0, stretch = 0; at < unread.size(); at += stretch) {
    stretch = std::min(unread.size() - at, 1 + at / kStretchDivisor);
    const Candidate& candidate = unread[at + stretch / 2];
    const Key key = candidate.position.key;
    if (!(needed(key, usual_error) < kNegligibleDeviations)) return true;
    const float error = error_of(candidate);
    // Copies of one vector share a key, and are all nearer or all farther.
    const bool copies = at > 0 && unread[at - 1].position.key == key;
    chance = copies || error > usual_error || error == 0
                 ? 0
                 : std::erfc(needed(key, error) / std::numbers::sqrt2) / 2;
    expected += chance * static_cast<double>(stretch);
    if (expected > allowed) return false;
  }
  return !(expected + chance * static_cast<double>(further) > allowed);
}

}  // namespace gpuivfpq
