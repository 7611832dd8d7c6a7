// The parts of watching recall that need no server: the sample, the truth and the statistics.
#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <map>
#include <numeric>
#include <random>
#include <vector>

#include "search_samples/reservoir.h"
#include "statistics/recall_history.h"
#include "statistics/shortfall_alarm.h"
#include "watcher/brute_force.h"

namespace gpuivfpq {
namespace {

using std::chrono::hours;

constexpr Time kStart{hours(1000)};

void offer(Reservoir& reservoir, std::mt19937_64& random, uint64_t handle, uint32_t role,
           uint32_t bytes = 1, size_t most_bytes = SIZE_MAX) {
  const double priority = std::uniform_real_distribution()(random);
  if (!reservoir.admits(role, priority)) return;
  reservoir.add({handle, priority, role, bytes});
  while (reservoir.evict(most_bytes)) {
  }
}

// The kinds of search differ in when they come, in their role, and in their size.
TEST(Reservoir, WeightsAddUpToTheSearchesOfEachKind) {
  struct Kind {
    int searches;
    uint32_t role;
    uint32_t bytes;
  };
  const std::vector<Kind> kinds = {{2000, 1, 1}, {300, 2, 1}, {500, 1, 20}, {4000, 1, 1}};
  constexpr int kRounds = 400;
  std::mt19937_64 random(1);
  std::vector<double> estimates(kinds.size());
  Reservoir reservoir;
  for (int round = 0; round < kRounds; ++round) {
    reservoir.clear();
    for (size_t kind = 0; kind < kinds.size(); ++kind) {
      for (int i = 0; i < kinds[kind].searches; ++i)
        offer(reservoir, random, kind, kinds[kind].role, kinds[kind].bytes, 400);
    }
    size_t bytes = 0;
    for (const auto& entry : reservoir.entries()) {
      estimates[entry.handle] += reservoir.weight(entry) / kRounds;
      bytes += entry.bytes;
    }
    ASSERT_LE(bytes, 400);
  }
  for (size_t kind = 0; kind < kinds.size(); ++kind)
    EXPECT_NEAR(estimates[kind] / kinds[kind].searches, 1, 0.04) << "kind " << kind;
}

TEST(Reservoir, ABusyRoleLeavesAQuietOneItsShare) {
  std::mt19937_64 random(2);
  Reservoir reservoir;
  for (int i = 0; i < 200000; ++i) offer(reservoir, random, 0, i % 1000 == 999 ? 2 : 1);
  EXPECT_EQ(reservoir.entries().size(), Reservoir::kCapacity);
  EXPECT_NEAR(std::ranges::count(reservoir.entries(), 2, &Reservoir::Entry::role), 128, 1);
}

TEST(RecallHistory, WeighsItsSamplesAndForgetsOldOnes) {
  RecallHistory history;
  EXPECT_FALSE(history.observed().recall);
  history.add(1, 3, kStart);
  history.add(0, 1, kStart);
  EXPECT_EQ(history.observed().recall, 0.75);

  for (int i = 0; i < 8192 + 254; ++i) history.add(0.5, 1, kStart + std::chrono::seconds(i));
  EXPECT_EQ(history.observed().recall, 0.5);
  EXPECT_EQ(history.observed().samples, 8192);

  history.add(0.25, 1, kStart + hours(27));
  EXPECT_EQ(history.observed().recall, 0.25);
  EXPECT_EQ(history.observed().samples, 1);
}

double draw_recall(std::mt19937_64& random, int k, double mean) {
  return static_cast<double>(std::binomial_distribution(k, mean)(random)) / k;
}

TEST(RecallHistory, GoesBackOnlyToTheLastClearChange) {
  std::mt19937_64 random(5);
  RecallHistory history;
  for (const auto& [mean, buckets] : {std::pair{0.95, 20}, {0.92, 4}, {0.6, 1}, {0.95, 2}}) {
    const uint64_t expected = uint64_t{RecallHistory::kBucketSamples} * buckets;
    for (uint64_t i = 0; i < expected; ++i)
      history.add(draw_recall(random, 10, mean), i % 2 == 0 ? 1 : 50, kStart);
    EXPECT_NEAR(history.observed().recall.value_or(0), mean, mean < 0.9 ? 0.04 : 0.01);
    EXPECT_NEAR(history.observed().samples, expected, RecallHistory::kBucketSamples) << mean;
  }
}

// Returns the number of the sample that raises an alarm, or `most` if none does.
int samples_until_alarm(int k, double target, double recall, int most) {
  std::mt19937_64 random(3);
  ShortfallAlarm alarm;
  int samples = 1;
  while (samples < most && !alarm.add(1, target, draw_recall(random, k, recall), kStart)) ++samples;
  return samples;
}

TEST(ShortfallAlarm, StaysQuietAtTheEdgeOfItsTolerance) {
  for (const int k : {1, 10}) {
    for (const double target : {0.5, 0.95, 0.999})
      EXPECT_EQ(samples_until_alarm(k, target, target - 0.01, 500000), 500000)
          << k << " " << target;
  }
}

TEST(ShortfallAlarm, GoesOffTheSoonerTheGraverTheShortfall) {
  EXPECT_LT(samples_until_alarm(10, 0.95, 0.6, 10000), 30);
  EXPECT_LT(samples_until_alarm(10, 0.95, 0.9, 10000), 400);
  EXPECT_LT(samples_until_alarm(10, 0.95, 0.92, 10000), 1500);
  EXPECT_LT(samples_until_alarm(1, 0.95, 0.9, 10000), 4000);
}

TEST(ShortfallAlarm, NamesEachShortRoleOnceAnHourWhateverOthersFind) {
  ShortfallAlarm alarm;
  std::map<uint32_t, int> alarms;
  for (int minute = 0; minute < 170; ++minute) {
    const auto add = [&](uint32_t role, double target, double recall) {
      const auto shortfall = alarm.add(role, target, recall, kStart + std::chrono::minutes(minute));
      if (shortfall) ++alarms[shortfall->role.value_or(0)];
    };
    for (int i = 0; i < 20; ++i) {
      add(1, 0.95, 0.8);
      add(2, 0.95, 0.5);
      for (int j = 0; j < 20; ++j) {
        add(1, 0.3, 1);
        add(3, 0.95, 1);
      }
    }
  }
  EXPECT_EQ(alarms, (std::map<uint32_t, int>{{1, 3}, {2, 3}}));
}

long double plain_distance(Metric metric, std::span<const float> a, std::span<const float> b) {
  long double squares = 0;
  long double dot = 0;
  long double row_squares = 0;
  for (size_t i = 0; i < a.size(); ++i) {
    const long double x = a[i];
    const long double y = b[i];
    squares += (x - y) * (x - y);
    dot += x * y;
    row_squares += y * y;
  }
  if (metric == Metric::kEuclidean) return squares;
  return metric == Metric::kCosine ? -dot / std::sqrt(row_squares) : -dot;
}

// Single precision alone fails on a tight cluster far from the origin, and at both ends of its
// range.
TEST(BruteForce, FindsTheNearestRowsThatPassAtAnyScale) {
  constexpr uint32_t kDimensions = 21;
  constexpr size_t kQueries = 35;
  constexpr size_t kRows = 700;
  constexpr size_t kKept = 5;
  const Interval odd{1, 1, 0, 1};
  for (const Metric metric : {Metric::kEuclidean, Metric::kInnerProduct, Metric::kCosine}) {
    for (const auto& [centre, spread] :
         {std::pair{0.F, 1.F}, {1000.F, 0.1F}, {0.F, 1e25F}, {0.F, 1e-25F}}) {
      std::mt19937_64 random(4);
      std::vector<float> values((kQueries + kRows) * kDimensions);
      for (float& value : values)
        value = centre + spread * std::normal_distribution<float>()(random);
      const auto vector = [&](size_t number) {
        return std::span(values).subspan(number * kDimensions, kDimensions);
      };

      std::vector<std::array<NearestRows::Row, kKept>> places(kQueries);
      std::vector<uint32_t> sizes(kQueries);
      std::vector<BruteForce::Query> queries;
      for (size_t q = 0; q < kQueries; ++q)
        queries.push_back({{&odd, static_cast<uint32_t>(q % 2)}, {places[q], sizes[q]}});
      BruteForce brute_force(metric, kDimensions, {values.data(), vector(kQueries).data()},
                             queries);
      for (RowId id = kQueries; id < kQueries + kRows; ++id)
        brute_force.add(id, vector(id), std::array{Word{id % 2}});
      brute_force.flush();

      for (size_t q = 0; q < kQueries; ++q) {
        std::vector<RowId> expected(kRows);
        std::iota(expected.begin(), expected.end(), kQueries);
        std::erase_if(expected, [&](RowId id) { return q % 2 == 1 && id % 2 == 0; });
        std::ranges::partial_sort(expected, expected.begin() + kKept, {}, [&](RowId id) {
          return plain_distance(metric, vector(q), vector(id));
        });
        ASSERT_TRUE(std::ranges::is_permutation(std::span(expected).first(kKept),
                                                queries[q].nearest.rows(), {}, {},
                                                &NearestRows::Row::id))
            << "metric " << static_cast<int>(metric) << ", spread " << spread << ", query " << q;
      }
    }
  }
}

}  // namespace
}  // namespace gpuivfpq
