// What only the CPU engine has: its threads, and the short cuts that must change no result.
#include <pthread.h>

#include <atomic>
#include <csignal>
#include <latch>
#include <numeric>
#include <thread>

#include "engine/centroid_finder.h"
#include "engine/cpu_quantizer.h"
#include "engine/cutoff.h"
#include "engine/lookup_table.h"
#include "engine/simd.h"
#include "engine/threads.h"
#include "model/training.h"
#include "support.h"

namespace gpuivfpq::test {
namespace {

TEST(Threads, EachItemIsTakenOnceAndPollingWaitsForAllOfThem) {
  std::atomic<int> working = 0;
  int polls = 0;
  const Threads threads(4, [&] {
    ++polls;
    EXPECT_EQ(working, 0);
  });
  std::vector<std::atomic<int>> taken(100);
  threads.for_blocks(taken.size(), 7, [&](size_t first, size_t size) {
    ++working;
    std::this_thread::sleep_for(std::chrono::milliseconds(30));
    for (size_t i = first; i < first + size; ++i) ++taken.at(i);
    --working;
  });
  EXPECT_GT(polls, 1);
  for (const auto& count : taken) EXPECT_EQ(count, 1);
}

TEST(Threads, AnExtraThreadSeesNoSignalAndItsErrorReachesTheCaller) {
  const auto caller = std::this_thread::get_id();
  std::latch both(2);
  const auto work = [&](size_t /*first*/, size_t /*size*/) {
    both.arrive_and_wait();
    sigset_t blocked;
    pthread_sigmask(SIG_BLOCK, nullptr, &blocked);
    const bool extra_thread = std::this_thread::get_id() != caller;
    EXPECT_EQ(sigismember(&blocked, SIGTERM) == 1, extra_thread);
    if (extra_thread) throw std::bad_alloc();
  };
  EXPECT_THROW(Threads(2, [] {}).for_blocks(2, 1, work), std::bad_alloc);
}

TEST(Threads, TheirNumberChangesNeitherTrainingNorCodes) {
  const Shape shape{300, 5, 4, 4};
  const auto vectors = normal(3000 * shape.padded(), 60);
  const auto build = [&](unsigned threads) {
    const auto engine = make_cpu_engine([] {}, threads);
    std::vector<float> sample = vectors;
    return Rows(*engine, train_quantizer(*engine, shape, sample), vectors);
  };
  const Rows alone = build(1);
  const Rows shared = build(5);
  EXPECT_EQ(alone.members, shared.members);
  EXPECT_EQ(alone.codes, shared.codes);
}

std::vector<uint32_t> assign(const std::vector<float>& centroids, const Points& points,
                             unsigned threads = 1) {
  std::vector<uint32_t> labels(points.rows, UINT32_MAX);
  CentroidFinder(centroids.data(), centroids.size() / points.width, points.width,
                 Threads(threads, [] {}))
      .assign(points, labels.data());
  return labels;
}

// Returns the share of the points whose label is their nearest centroid.
double share_nearest(const std::vector<float>& centroids, const Points& points,
                     const std::vector<uint32_t>& labels) {
  const size_t width = points.width;
  double nearest = 0;
  for (size_t r = 0; r < points.rows; ++r) {
    const float* point = points.data + r * points.stride;
    nearest += squared_distance(point, &centroids.at(labels[r] * width), width) <=
               least_distance(point, centroids.data(), centroids.size() / width, width) + 1e-4;
  }
  return nearest / static_cast<double>(points.rows);
}

TEST(CentroidFinder, IsExactForAFewThousandCentroids) {
  constexpr uint32_t kWidth = 67;
  for (const auto& [count, rows] :
       {std::pair(1U, 1U), {13U, 4200U}, {515U, 33U}, {CentroidFinder::kMostExact, 100U}}) {
    const auto centroids = normal(size_t{count} * kWidth, 63);
    const auto values = normal(size_t{rows} * (kWidth + 3), 64);
    const Points points{values.data(), rows, kWidth + 3, 1, kWidth};
    EXPECT_EQ(share_nearest(centroids, points, assign(centroids, points, 3)), 1) << count;
  }
}

TEST(CentroidFinder, NearlyAlwaysFindsTheNearestOfManyWhateverTheThreadsAndTheOtherRows) {
  constexpr uint32_t kWidth = 24;
  const auto centroids = normal(size_t{10000} * kWidth, 65);
  const auto values = normal(size_t{5000} * kWidth, 66);
  const auto labels = assign(centroids, Points::packed(values.data(), 5000, kWidth), 4);
  const Points some = Points::packed(&values[size_t{3900} * kWidth], 500, kWidth);
  const auto alone = assign(centroids, some);
  EXPECT_TRUE(std::equal(alone.begin(), alone.end(), labels.begin() + 3900));
  EXPECT_GT(share_nearest(centroids, some, alone), 0.95);
}

TEST(CentroidFinder, TakesTheFirstOfEqualCentroids) {
  for (const size_t count : {1000, 5000}) {
    std::vector<float> centroids(count, 2);
    centroids[0] = 9;
    const std::vector<float> point{1};
    EXPECT_EQ(assign(centroids, Points::packed(point.data(), 1, 1), 3)[0], 1);
  }
}

TEST(CentroidFinder, GivesAValidLabelDespiteNanAndOverflow) {
  constexpr uint32_t kWidth = 4;
  for (const size_t count : {100, 5000}) {
    for (const float odd : {NAN, -NAN, INFINITY, -3e38F}) {
      auto centroids = normal(count * kWidth, 67);
      auto values = normal(size_t{40} * kWidth, 68);
      const Points points = Points::packed(values.data(), 40, kWidth);
      values.back() = centroids[0] = centroids[kWidth * 50] = odd;
      const auto labels = assign(centroids, points);
      EXPECT_LT(std::ranges::max(labels), count);
      if (std::isnan(odd)) {
        EXPECT_EQ(share_nearest(centroids, Points::packed(values.data(), 39, kWidth), labels), 1);
      }
      std::ranges::fill(centroids, odd);
      EXPECT_LT(std::ranges::max(assign(centroids, points)), count);
    }
  }
}

TEST(Cutoff, RulesOutWhatLiesPastTheLimitAndNothingAtIt) {
  std::mt19937 random(62);
  const auto uniform = [&](float low, float high) {
    return std::uniform_real_distribution(low, high)(random);
  };
  for (int trial = 0; trial < 200000; ++trial) {
    Scoring scoring;
    scoring.margin = trial % 4 == 0 ? 1 : uniform(-1, 1);
    scoring.close_margin = uniform(0.03F, 1);
    scoring.usual_error = 0.5;
    scoring.slope = trial % 5 == 0 ? 0.5F : 0;
    const Entry row{1, uniform(-1, 1), uniform(0, 1), uniform(0.1F, 2)};
    const float coarse = uniform(0, 3);
    // Some estimates are barely above the error, where the key loses most to rounding.
    const float lookups =
        row.error * row.error + std::pow(10.0F, uniform(-8, 1)) - coarse - row.term;
    const Key key = scoring.key(coarse, lookups, row.term, row.error, row.original_norm);
    ASSERT_FALSE(Cutoff(scoring, key, coarse).rules_out(lookups, row)) << trial;
    ASSERT_FALSE(Cutoff(scoring, kExcluded, coarse).rules_out(lookups, row)) << trial;
    ASSERT_TRUE(Cutoff(scoring, key, coarse).rules_out(lookups + 1, row)) << trial;
  }
}

TEST(Cutoff, ClearsTheFlagsOfARunsFarRowsAndOfNoNearOne) {
  Rows rows = random_rows({1, 8, 2, 4}, 300);
  rows.add_words(2, [](size_t row, size_t word) { return row + word; });
  const Scoring scoring;
  constexpr float kCoarse = 40;
  constexpr float kLimit = 12;
  const auto lookups = normal(rows.size(), 70, 10);
  rows.for_each_run([&](uint32_t /*list*/, const RowRun& run) {
    std::vector<uint32_t> flags(run.count, 1);
    const uint32_t left =
        Cutoff(scoring, to_key(kLimit), kCoarse).clear_far_rows(run, lookups.data(), flags.data());
    EXPECT_EQ(left, std::ranges::count(flags, 1));
    for (uint32_t slot = 0; slot < run.count; ++slot) {
      const Entry row = run[slot];
      const float key = from_key(scoring.key(kCoarse, lookups[slot], row.term, row.error, 1));
      if (key > kLimit && key < 1.01F * kLimit) continue;
      ASSERT_EQ(flags[slot], key <= kLimit) << slot;
    }
  });
}

// With 4,000 subvectors, the width of the sums limits the table's step.
TEST(LookupTable, BoundsLieJustBelowTheSums) {
  for (const Shape& shape : {Shape{1, 1, 2, 4}, {1, 192, 4, 4}, {1, 4000, 2, 4}}) {
    const Rows rows = random_rows(shape, 60);
    const auto products = normal(size_t{shape.subvectors} * 2 * kHalfCodewords, 69);
    LookupTable table(shape, products);
    rows.for_each_run([&](uint32_t /*list*/, const RowRun& run) {
      const auto bounds = table.bounds(run, {});
      for (const double slack : {0.5, 0.08}) {
        for (uint32_t slot = 0; slot < run.count; ++slot) {
          ASSERT_LE(bounds[slot], table.sum(run[slot]));
          ASSERT_GT(bounds[slot], table.sum(run[slot]) - slack * shape.subvectors);
        }
        table.tighten_bounds(run);
      }
    });
  }
}

// Every product has the same sign and the largest size.
TEST(Probes, AreRightForTheWidestVectors) {
  Quantizer quantizer({4, 1, kMaxDimensions});
  for (size_t list = 0; list < 4; ++list)
    std::fill_n(quantizer.centroids() + list * kMaxDimensions, kMaxDimensions, list + 1);
  const std::vector<float> vector(kMaxDimensions, 2.9F);
  EXPECT_EQ(ProbeFinder(quantizer).nearest(vector.data(), 1).at(0).list, 2);
}

// Centroids far from the origin round to nearly the same bytes; tiny ones have squares that
// underflow.
TEST(Probes, AreTheNearestListsHoweverBadlyTheCentroidsRound) {
  const Shape shape{400, 25, 3};
  for (const auto& [offset, scale] :
       {std::pair(0.0F, 1.0F), {40.0F, 1.0F}, {1e4F, 0.01F}, {0.0F, 1e-22F}, {0.0F, 0.0F}}) {
    Quantizer quantizer(shape);
    auto values = normal(shape.centroid_floats() + shape.padded(), 61);
    for (float& value : values) value = offset + scale * value;
    std::copy_n(values.begin(), shape.centroid_floats(), quantizer.centroids());
    const float* vector = &values[shape.centroid_floats()];
    std::vector<float> distances(shape.lists);
    for (uint32_t list = 0; list < shape.lists; ++list)
      distances[list] = simd().squared_distance(vector, quantizer.centroid(list), shape.padded());
    std::vector<uint32_t> expected(shape.lists);
    std::iota(expected.begin(), expected.end(), 0);
    std::ranges::stable_sort(expected, {}, [&](uint32_t list) { return distances[list]; });

    const ProbeFinder finder(quantizer);
    for (const uint32_t count : {1, 17, 200, 201, 400}) {
      const std::vector<Probe> probes = finder.nearest(vector, count);
      ASSERT_EQ(probes.size(), count);
      for (size_t i = 0; i < count; ++i) {
        ASSERT_EQ(probes[i].list, expected[i]) << "offset " << offset << ", " << count << " probes";
        ASSERT_EQ(probes[i].distance, distances[expected[i]]);
      }
    }
  }
}

}  // namespace
}  // namespace gpuivfpq::test
