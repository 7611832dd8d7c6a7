// Decides when an index's sampled searches are clearly short of their targets. Each role is judged
// apart, so that one role's good searches cannot make up for another's bad ones.
//
// The test is a bet against the claim that each search's expected recall is at least its `floor`,
// which is its target less kTolerance. A sample multiplies the evidence by
//
//     1 + stake × (floor - recall) / (1 - floor)
//
// While the claim holds, that factor averages at most 1, for any k and any spread of recall. The
// evidence starts again whenever it falls to 1, so on average it takes at least E samples to reach
// a value E by chance, however often it is looked at. A small stake finds a slight shortfall, and a
// large one finds a grave shortfall soon, so there are several.
#pragma once

#include <array>
#include <chrono>
#include <cstdint>
#include <optional>

#include "cache/time.h"

namespace gpuivfpq {

// The samples that raised an alarm.
struct Shortfall {
  std::optional<uint32_t> role;  // nothing if they come from several roles
  uint32_t samples;
  double mean_recall;
  double mean_target;
};

class ShortfallAlarm {
 public:
  static constexpr double kTolerance = 0.01;
  // After an alarm, the same searches raise no other for this long.
  static constexpr std::chrono::hours kQuietTime{1};

  std::optional<Shortfall> add(uint32_t role, double target, double recall, Time time);

 private:
  static constexpr std::array kStakes = {0.05, 0.2, 0.5};

  // The samples since the evidence last started again.
  struct Run {
    double evidence = 1;
    uint32_t samples = 0;
    double recall = 0;  // these two are sums
    double target = 0;
  };

  struct Account {
    std::optional<uint32_t> role;
    bool low_target = false;
    Time last_sample;
    Time quiet_until;
    std::array<Run, kStakes.size()> runs{};
  };

  Account& account_for(uint32_t role, bool low_target, Time time);

  std::array<Account, 32> accounts_{};
  Account others_{};  // for the roles that find every account in use
};

}  // namespace gpuivfpq
