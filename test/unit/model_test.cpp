// Training, calibration and bounds, from raw vectors to the operator's own distances.
#include <numeric>

#include "model/calibrator.h"
#include "model/prepared_query.h"
#include "model/schedule.h"
#include "model/sizing.h"
#include "model/training.h"
#include "support.h"

namespace gpuivfpq::test {
namespace {

constexpr uint32_t kDimensions = 11;
constexpr Shape kShape{16, 4, 3};
constexpr size_t kRows = 1500;
constexpr size_t kQueries = 100;
constexpr uint64_t kMany = 1000000;

void no_poll() {}

std::vector<float> prepare_all(Space& space, const std::vector<float>& raw,
                               std::vector<float>& original_norms) {
  std::vector<float> prepared(kRows * kShape.padded());
  for (size_t r = 0; r < kRows; ++r) {
    original_norms.push_back(
        space.prepare({&raw[r * kDimensions], kDimensions}, &prepared[r * kShape.padded()])
            .original_norm);
  }
  space.fit(prepared);
  return prepared;
}

// Trains, encodes and calibrates as a build does, but without a table.
struct Built {
  Built(Engine& engine, Metric metric, const std::vector<float>& raw)
      : profile{Space(metric, kDimensions, kShape), {}} {
    std::vector<float> original_norms;
    const auto prepared = prepare_all(profile.space, raw, original_norms);
    const auto split = prepared.begin() + static_cast<ptrdiff_t>(kQueries * kShape.padded());
    std::vector<float> sample(split, prepared.end());
    quantizer = train_quantizer(engine, kShape, sample);
    Rows rows(engine, quantizer, prepared);
    rows.original_norms = original_norms;
    index = rows.load(engine);

    std::vector<RowId> ids(kRows);
    std::iota(ids.begin(), ids.end(), 1);
    Calibrator calibrator(profile.space, quantizer, {prepared.begin(), split},
                          {ids.begin(), ids.begin() + kQueries});
    calibrator.measure_errors(*engine.encoder(quantizer));
    calibrator.compare(*calibrator.matcher(engine), prepared.data(), original_norms.data(),
                       ids.data(), rows.encodings.data(), kRows);
    calibrator.begin_second_pass();
    rows.for_each_run([&](uint32_t list, const RowRun& run) { calibrator.observe(list, run); });
    profile.calibration = calibrator.finish(engine, no_poll);
  }

  Profile profile;
  std::shared_ptr<Quantizer> quantizer;
  std::unique_ptr<ResidentIndex> index;
};

double distance(Metric metric, const float* left, const float* right) {
  const auto dot = [](const float* a, const float* b) { return test::dot(a, b, kDimensions); };
  if (metric == Metric::kEuclidean) return std::sqrt(squared_distance(left, right, kDimensions));
  if (metric == Metric::kInnerProduct) return -dot(left, right);
  return std::max(0.0, 1 - dot(left, right) / std::sqrt(dot(left, left) * dot(right, right)));
}

class Models : public EngineTest {};
ON_BOTH_ENGINES(Models);

TEST_P(Models, AHalfSizeTableMovesNoKeyByMuchMoreThanItsSlack) {
  const auto raw = normal(kRows * kDimensions, 30);
  const Built built(engine(), Metric::kEuclidean, raw);
  // A far query along one axis has the largest entries that its norm allows.
  std::vector<float> along_axis(kDimensions);
  along_axis[0] = 1000;
  for (const auto& vector : {normal(kDimensions, 31), along_axis}) {
    const PreparedQuery query(built.profile, vector);
    EngineQuery half = query.engine_query(0, Precision::kHalf);
    half.probes = kShape.lists;
    half.count = kRows;
    EngineQuery single = half;
    single.precision = Precision::kSingle;
    std::vector<float> expected(kRows + 1);
    for (const Candidate& candidate : search(engine(), *built.index, single))
      expected[candidate.id] = from_key(candidate.position.key);
    const auto found = search(engine(), *built.index, half);
    ASSERT_EQ(found.size(), kRows);
    for (const Candidate& candidate : found) {
      ASSERT_NEAR(from_key(candidate.position.key), expected[candidate.id],
                  2 * half.scoring.slack + 1e-6 * expected[candidate.id]);
    }
  }
}

TEST_P(Models, TheTrueBoundHoldsAtAnyScaleAndForDuplicates) {
  struct Case {
    Metric metric;
    float scale, offset;
    size_t distinct;
  };
  for (const Case& each :
       {Case{Metric::kEuclidean, 1e-6F, 0, kRows}, Case{Metric::kEuclidean, 1e4F, 1e9F, 40},
        Case{Metric::kCosine, 1, 30, 40}, Case{Metric::kInnerProduct, 1e4F, 0, 40}}) {
    SCOPED_TRACE(testing::Message()
                 << "metric " << static_cast<int>(each.metric) << ", scale " << each.scale);
    const auto values = normal(each.distinct * kDimensions, 30, each.scale);
    std::vector<float> raw(kRows * kDimensions);
    for (size_t i = 0; i < raw.size(); ++i) raw[i] = each.offset + values[i % values.size()];
    const Built built(engine(), each.metric, raw);
    for (size_t q = 0; q < 3; ++q) {
      const float* vector = &raw[q * kDimensions];
      const PreparedQuery query(built.profile, {vector, kDimensions});
      EngineQuery wanted = query.engine_query(1, Precision::kHalf);
      wanted.probes = kShape.lists;
      wanted.count = kRows;
      const auto found = search(engine(), *built.index, wanted);
      ASSERT_EQ(found.size(), kRows);
      for (const Candidate& candidate : found) {
        ASSERT_LE(query.bound(wanted.scoring, candidate.position.key),
                  distance(each.metric, vector, &raw[(candidate.id - 1) * kDimensions]));
      }
      // The bound must also prune: the last row is not mistaken for one of the nearest.
      EXPECT_GT(query.bound(wanted.scoring, found.back().position.key),
                distance(each.metric, vector, &raw[(found.front().id - 1) * kDimensions]));
    }
  }
}

TEST(Ranks, ConvertToTheOperatorsDistanceWithNoAllowance) {
  const auto raw = normal(kRows * kDimensions, 34, 7);
  for (const Metric metric : {Metric::kEuclidean, Metric::kInnerProduct, Metric::kCosine}) {
    const Built built(cpu_engine(), metric, raw);
    const PreparedQuery query(built.profile, {raw.data(), kDimensions});
    Scoring scoring = query.engine_query(1, Precision::kSingle).scoring;
    scoring.ceiling = 1;
    std::vector<float> row(kShape.padded());
    const float original_norm =
        built.profile.space.prepare({&raw[kDimensions], kDimensions}, row.data()).original_norm;
    const auto squared =
        static_cast<float>(squared_distance(query.vector(), row.data(), row.size()));
    const double truth = distance(metric, raw.data(), &raw[kDimensions]);
    EXPECT_NEAR(query.distance(scoring.rank(squared, original_norm)), truth,
                5e-6 * std::abs(truth));
  }
}

TEST(Keys, TheMarginForADistanceGivesThatDistanceBack) {
  Scoring scoring;
  scoring.close_margin = 0.3F;
  for (const float distance : {1.5F, 1.7F, 1.9F, 2.1F}) {
    scoring.margin = scoring.margin_for(distance * distance, 4, 0.6F);
    EXPECT_NEAR(std::sqrt(from_key(scoring.key(4, 0, 0, 0.6F, 1))), distance, 1e-5);
  }
  scoring.margin = 1;
  EXPECT_NEAR(std::sqrt(from_key(scoring.key(4, 0, 0, 0.6F, 1))), 2 - 0.6, 1e-5);
}

TEST(Schedule, WidensWithDepthAndWithTheTargetUntilItIsExact) {
  const Built built(cpu_engine(), Metric::kEuclidean, normal(kRows * kDimensions, 31));
  const Stage loose = stage_at(built.profile, {0.7, 0}, kMany, 0);
  const Stage strict = stage_at(built.profile, {0.99, 0}, kMany, 0);
  EXPECT_LT(loose.likely_probes, strict.likely_probes);
  EXPECT_LT(loose.rule.value_or(ProbeRule{}).gap, strict.rule.value_or(ProbeRule{}).gap);
  EXPECT_LT(loose.margin, strict.margin);
  EXPECT_LT(strict.margin, 1);

  Stage stage = loose;
  while (stage.until != UINT64_MAX) {
    const Stage next = stage_at(built.profile, {0.7, 0}, kMany, stage.until);
    ASSERT_GT(next.until, stage.until);
    ASSERT_GE(next.likely_probes, stage.likely_probes);
    stage = next;
  }
  EXPECT_EQ(stage.probes, kShape.lists);
  EXPECT_EQ(stage.margin, 1);
  EXPECT_EQ(stage_at(built.profile, {0.95, 3}, kMany, 0).probes, 3U);
  EXPECT_EQ(stage_at(built.profile, {0.95, 999}, kMany, 0).probes, kShape.lists);
  EXPECT_EQ(stage_at(built.profile, {1, 3}, kMany, 0).probes, kShape.lists);
}

TEST(Schedule, AnIndexThatMeasuredNoRuleGetsAWiderOneAndKeepsItsLists) {
  const Built built(cpu_engine(), Metric::kEuclidean, normal(kRows * kDimensions, 31));
  Profile format_1 = built.profile;
  format_1.calibration.reaches.reset();
  const Stage measured = stage_at(built.profile, {0.99, 0}, kMany, 0);
  const Stage guessed = stage_at(format_1, {0.99, 0}, kMany, 0);
  EXPECT_GT(guessed.rule.value_or(ProbeRule{}).gap, measured.rule.value_or(ProbeRule{}).gap);
  EXPECT_LT(measured.probes, measured.likely_probes);
  EXPECT_EQ(guessed.probes, measured.likely_probes);
}

TEST_P(Models, ARowUnlikeTheTrainedOnesIsBoundedFromNearAndFromFar) {
  const auto raw = normal(kRows * kDimensions, 32);
  const Built built(engine(), Metric::kEuclidean, raw);
  auto outlier = normal(kDimensions, 33);
  for (float& value : outlier) value += 50;
  const PreparedQuery itself(built.profile, outlier);
  const Rows rows(engine(), built.quantizer, {itself.vector(), itself.vector() + kShape.padded()});
  const auto index = rows.load(engine());
  for (const float share : {0.0F, 0.3F, 1.0F, 1.1F, 3.0F}) {
    std::vector<float> vector = outlier;
    for (float& value : vector) value *= share;
    const PreparedQuery query(built.profile, vector);
    EngineQuery wanted = query.engine_query(0, Precision::kSingle);
    wanted.probes = kShape.lists;
    const auto found = search(engine(), *index, wanted);
    ASSERT_EQ(found.size(), 1U);
    const double truth = distance(Metric::kEuclidean, vector.data(), outlier.data());
    EXPECT_LE(query.bound(wanted.scoring, found[0].position.key), truth) << share;
    EXPECT_GE(query.bound(wanted.scoring, found[0].position.key), 0.7 * truth) << share;
  }
}

TEST(Calibrations, TheLongTailOfOrdinaryErrorsKeepsItsMargin) {
  auto raw = normal(kRows * kDimensions, 35);
  const auto spreads = normal(kRows, 36, 0.4F);
  for (size_t i = 0; i < raw.size(); ++i) raw[i] *= std::exp(spreads[i / kDimensions]);
  const Built built(cpu_engine(), Metric::kEuclidean, raw);
  std::vector<float> prepared(kRows * kShape.padded());
  const auto unseen = normal(kRows * kDimensions, 37);
  for (size_t r = 0; r < kRows; ++r) {
    std::vector<float> row(&unseen[r * kDimensions], &unseen[r * kDimensions] + kDimensions);
    for (float& value : row) value *= std::exp(spreads[r]);
    built.profile.space.prepare(row, &prepared[r * kShape.padded()]);
  }
  const Rows rows(cpu_engine(), built.quantizer, prepared);
  const auto outliers = std::ranges::count_if(rows.encodings, [&](const Encoding& encoding) {
    return encoding.error > built.profile.calibration.usual_error;
  });
  EXPECT_LE(outliers, kRows / 250);
}

TEST(Sizing, EveryDimensionIsPlannedWithinTheDefaultMemory) {
  constexpr size_t kMemory = size_t{64} << 20;
  for (uint32_t dimensions = 1; dimensions <= kMaxDimensions; ++dimensions) {
    for (const double rows : {1024.0, 1e6, 1e8}) {
      SCOPED_TRACE(testing::Message() << dimensions << " dimensions, " << rows << " rows");
      const BuildPlan plan =
          plan_build({rows, 0, choose_codes(dimensions, 0, 4 << dimensions % 2, false), kMemory});
      const size_t row_bytes = plan.shape.padded() * sizeof(float);
      ASSERT_GE(plan.shape.padded(), dimensions);
      ASSERT_LE(plan.shape.subvectors, kMaxSubvectors);
      ASSERT_GE(plan.sample_rows, plan.queries + kCodewords);
      ASSERT_LT((plan.sample_rows + kRowBatches * plan.sample_batch_rows) * row_bytes, kMemory);
      ASSERT_LT(
          plan.batch_rows * (kRowBatches * row_bytes + kEncodedBatches * plan.shape.code_bytes()) +
              plan.buffer_bytes,
          kMemory);
      ASSERT_GT(plan.batch_rows, 0U);
    }
  }
}

TEST(Sizing, MemoryChangesNeitherTheListsNorTheirSample) {
  for (const uint32_t dimensions : {2, 128, 768, 16000}) {
    for (const double rows : {5e3, 5e6, 2e9}) {
      for (const uint32_t lists : {0, 15000}) {
        const Shape codes = choose_codes(dimensions, 0, 8, false);
        const BuildPlan starved = plan_build({rows, lists, codes, 64 << 10});
        const BuildPlan ample = plan_build({rows, lists, codes, size_t{8} << 30});
        EXPECT_EQ(starved.shape.lists, ample.shape.lists);
        EXPECT_EQ(starved.list_rows, ample.list_rows);
        EXPECT_GE(starved.list_rows, 4 * size_t{starved.shape.lists});
        EXPECT_LE(starved.shape.lists, kMaxLists);
      }
    }
  }
}

TEST_P(Models, FurtherRowsThatComeInOrderStillSpreadTheCentroids) {
  // The sample has only the first of 40 far-apart clusters, and the others follow one by one.
  constexpr Shape kWide{400, 2, 2};
  constexpr size_t kClusters = 40;
  constexpr size_t kEach = 300 * 4;
  auto rows = normal(kClusters * kEach, 38);
  for (size_t at = 0; at < rows.size(); at += 4) {
    const size_t cluster = at / kEach;
    rows[at] += 20 * static_cast<float>(cluster);
  }
  std::vector<float> sample(rows.begin(), rows.begin() + kEach);
  const auto quantizer =
      train_quantizer(engine(), kWide, sample, {}, [&](Engine&, const RowSink& sink) {
        for (size_t at = kEach; at < rows.size(); at += kEach) sink(&rows[at], kEach / 4);
      });
  ASSERT_EQ(quantizer->shape().lists, kWide.lists);
  double error = 0;
  for (size_t at = 0; at < rows.size(); at += 4) {
    error += least_distance(&rows[at], quantizer->centroids(), kWide.lists, 4);
  }
  // One centroid for each cluster would leave an error of 1 for each component.
  EXPECT_LT(error / static_cast<double>(rows.size()), 0.55);
}

TEST_P(Models, TooFewRowsGiveAListForEach) {
  auto sample = normal(300 * kShape.padded(), 39);
  const auto quantizer = train_quantizer(engine(), {1000, kShape.subvectors, kShape.width}, sample);
  EXPECT_EQ(quantizer->shape().lists, 300U);
}

}  // namespace
}  // namespace gpuivfpq::test
