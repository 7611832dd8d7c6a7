#include "statistics/shortfall_alarm.h"

#include <algorithm>

namespace gpuivfpq {
namespace {

// With three stakes, this makes one false alarm in a billion samples at most.
constexpr double kConvincingEvidence = 3e9;
// Searches with a lower target usually exceed it by far, so they get an account of their own.
constexpr double kLeastUsualTarget = 0.9;
// An account that has had no sample for this long may go to another role.
constexpr std::chrono::hours kIdleTime(24);

}  // namespace

ShortfallAlarm::Account& ShortfallAlarm::account_for(uint32_t role, bool low_target, Time time) {
  for (Account& account : accounts_) {
    if (account.role == role && account.low_target == low_target) return account;
  }
  for (Account& account : accounts_) {
    if (account.role && time - account.last_sample < kIdleTime) continue;
    account = {};
    account.role = role;
    account.low_target = low_target;
    return account;
  }
  return others_;
}

std::optional<Shortfall> ShortfallAlarm::add(uint32_t role, double target, double recall,
                                             Time time) {
  Account& account = account_for(role, target < kLeastUsualTarget, time);
  account.last_sample = time;
  const double floor = target - kTolerance;
  for (size_t i = 0; i < kStakes.size(); ++i) {
    Run& run = account.runs[i];
    run.evidence *= 1 + kStakes[i] * (floor - recall) / (1 - floor);
    ++run.samples;
    run.recall += recall;
    run.target += target;
    if (run.evidence <= 1) run = {};
  }

  const Run best = std::ranges::max(account.runs, {}, &Run::evidence);
  if (best.evidence < kConvincingEvidence) return std::nullopt;
  account.runs = {};
  if (time < account.quiet_until) return std::nullopt;
  account.quiet_until = time + kQuietTime;
  return Shortfall{account.role, best.samples, best.recall / best.samples,
                   best.target / best.samples};
}

}  // namespace gpuivfpq
