#include "model/key_errors.h"

#include <algorithm>
#include <cmath>
#include <numbers>

namespace gpuivfpq {
namespace {

constexpr double kPriorRows = 4;
// An outlier's key is a true bound, and so far below its distance. That is no sign of risk, so such
// a row counts as if it were only this many standard deviations off.
constexpr double kMostDeviationsBelow = 4;
// One candidate stands for a stretch of them, which is this many times shorter than all before it.
constexpr size_t kStretchDivisor = 8;
constexpr double kNegligibleDeviations = 4.5;

}  // namespace

KeyErrors::KeyErrors(const Profile& profile)
    : profile_(profile),
      random_deviation_(1 / std::sqrt(profile.space.dimensions())),
      count_(kPriorRows),
      squares_(kPriorRows * random_deviation_ * random_deviation_) {}

// The squared distance falls by twice the error times the distance.
double KeyErrors::rank_per_cosine(double rank) const {
  const double error = profile_.calibration.typical_error();
  const double distance = std::max(std::sqrt(profile_.squared_distance(rank)), error);
  return 2 * error * distance * profile_.rank_per_squared();
}

void KeyErrors::add(float margin, Key key, double rank) {
  const double cosine = margin + (from_key(key) - rank) / rank_per_cosine(rank);
  if (!std::isfinite(cosine)) return;
  const double bounded = std::clamp(cosine, -kMostDeviationsBelow * random_deviation_, 1.0);
  ++count_;
  sum_ += bounded;
  squares_ += bounded * bounded;
}

bool KeyErrors::few_are_nearer(float margin, std::span<const Candidate> unread, size_t further,
                               double rank, double allowed) const {
  const double unit = rank_per_cosine(rank);
  const double mean = sum_ / count_;
  const double deviation = std::sqrt((squares_ / count_ - mean * mean) * (1 + 1 / count_));
  if (margin >= 1 || !(unit * deviation > 0)) return true;

  double expected = 0;
  double chance = 0;
  for (size_t at = 0; at < unread.size();) {
    const size_t stretch = std::min(unread.size() - at, 1 + at / kStretchDivisor);
    const Key key = unread[at + stretch / 2].position.key;
    const double needed = (margin + (from_key(key) - rank) / unit - mean) / deviation;
    if (!(needed < kNegligibleDeviations)) return true;
    chance = std::erfc(needed / std::numbers::sqrt2) / 2;
    // Copies of one vector share a key, and are all nearer or all farther.
    const bool copies =
        at > 0 && unread[at - 1].position.key == unread[at + stretch - 1].position.key;
    if (!copies) expected += chance * static_cast<double>(stretch);
    if (expected > allowed) return false;
    at += stretch;
  }
  return expected + chance * static_cast<double>(further) <= allowed;
}

}  // namespace gpuivfpq
