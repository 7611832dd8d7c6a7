// The arithmetic of a build, against brute force.
#include <set>

#include "support.h"

namespace gpuivfpq::test {
namespace {

std::vector<float> coarse_normal(size_t count, uint32_t seed) {
  std::vector<float> values = normal(count, seed);
  for (float& value : values) value = std::round(value * 64) / 64;
  return values;
}

class Encodings : public EngineTest {};
ON_BOTH_ENGINES(Encodings);

TEST_P(Encodings, AStepMovesEachCentroidToTheMeanOfItsNearestPoints) {
  struct Case {
    size_t rows;
    uint32_t subspaces, width, clusters;
  };
  // The GPU takes different paths for small and large widths, and for few and many rows or
  // clusters. The components are exact in half precision, which one of those paths rounds to.
  for (const Case& each :
       {Case{300, 5, 3, 256}, Case{300, 2, 7, 100}, Case{40, 3, 20, 17}, Case{500, 3, 12, 256},
        Case{500, 2, 2, 256}, Case{500, 1, 2, 300}, Case{500, 3, 97, 33}, Case{30, 1, 9, 3000},
        Case{333, 1, 5, 513}, Case{700, 1, 97, 1500}, Case{129, 1, 256, 640}}) {
    SCOPED_TRACE(testing::Message() << each.rows << " rows of width " << each.width);
    const size_t width = each.width;
    const size_t stride = each.subspaces * width + 3;
    const size_t clusters = size_t{each.subspaces} * each.clusters;
    const auto points = coarse_normal(each.rows * stride, 3);
    const auto centroids = coarse_normal(clusters * width, 4);
    const auto clustering = engine().clustering(
        {points.data(), each.rows, stride, each.subspaces, each.width}, each.clusters);
    const auto labels = clustering->labels(centroids.data());
    auto moved = centroids;
    std::vector<uint32_t> sizes(clusters, 99);
    size_t reported = 0;
    clustering->step(moved.data(), sizes.data(), [&](size_t rows) { reported += rows; });
    EXPECT_EQ(reported, each.rows);

    std::vector<double> sums(moved.size());
    std::vector<uint32_t> expected_sizes(clusters);
    for (size_t at = 0; at < each.rows * each.subspaces; ++at) {
      const size_t subspace = at % each.subspaces;
      const float* point = &points[at / each.subspaces * stride + subspace * width];
      const size_t first = subspace * each.clusters;
      ASSERT_LT(labels[at], each.clusters);
      const size_t cluster = first + labels[at];
      ASSERT_NEAR(squared_distance(point, &centroids[cluster * width], width),
                  least_distance(point, &centroids[first * width], each.clusters, width), 1e-3);
      ++expected_sizes[cluster];
      for (size_t i = 0; i < width; ++i) sums[cluster * width + i] += point[i];
    }
    ASSERT_EQ(sizes, expected_sizes);
    for (size_t i = 0; i < moved.size(); ++i) {
      ASSERT_NEAR(moved[i], sizes[i / width] > 0 ? sums[i] / sizes[i / width] : centroids[i], 1e-4);
    }
  }
}

TEST_P(Encodings, AddedPointsCountLikeTheOthersAtEveryStep) {
  // These are more rows than the GPU keeps in one array.
  constexpr size_t kRows = 300000;
  constexpr uint32_t kWidth = 2;
  constexpr uint32_t kClusters = 5;
  const auto points = normal(kRows * kWidth, 42);
  const auto whole = engine().clustering(Points::packed(points.data(), kRows, kWidth), kClusters);
  const auto parts = engine().clustering(Points::packed(points.data(), 100, kWidth), kClusters);
  for (size_t first = 100; first < kRows; first += 7001) {
    parts->add(&points[first * kWidth], std::min<size_t>(7001, kRows - first));
  }
  auto expected = normal(size_t{kClusters} * kWidth, 43);
  for (int step = 0; step < 2; ++step) {
    auto moved = expected;
    std::vector<uint32_t> expected_sizes(kClusters);
    std::vector<uint32_t> sizes(kClusters);
    whole->step(expected.data(), expected_sizes.data(), [](size_t) {});
    parts->step(moved.data(), sizes.data(), [](size_t) {});
    EXPECT_EQ(sizes, expected_sizes);
    for (size_t i = 0; i < moved.size(); ++i) EXPECT_NEAR(moved[i], expected[i], 1e-3);
  }
}

TEST_P(Encodings, FarOutliersGetCentroidsOfTheirOwn) {
  // Every tenth centroid is far beyond the range of half precision. Each point is near a centroid.
  constexpr uint32_t kWidth = 40;
  constexpr uint32_t kClusters = 600;
  auto centroids = normal(size_t{kClusters} * kWidth, 44);
  auto points = normal(centroids.size(), 45, 0.01F);
  for (size_t at = 0; at < points.size(); ++at) {
    const float scale = at / kWidth % 10 == 0 ? 1e9F : 1;
    points[at] = scale * (points[at] + centroids[at]);
    centroids[at] *= scale;
  }
  std::vector<uint32_t> expected(kClusters);
  std::iota(expected.begin(), expected.end(), 0);
  EXPECT_EQ(engine()
                .clustering(Points::packed(points.data(), kClusters, kWidth), kClusters)
                ->labels(centroids.data()),
            expected);
}

void expect_best_encoding(const Rows& rows, size_t r, const float* vector) {
  const Quantizer& quantizer = *rows.quantizer;
  const Shape& shape = quantizer.shape();
  const size_t size = shape.padded();
  const Encoding& encoding = rows.encodings[r];
  const float* centroid = quantizer.centroid(encoding.list);
  // The list may be chosen in half precision.
  const double nearest = least_distance(vector, quantizer.centroids(), shape.lists, size);
  ASSERT_NEAR(squared_distance(vector, centroid, size), nearest, 1e-3 + 1e-3 * nearest);

  std::vector<float> residual(size);
  std::transform(vector, vector + size, centroid, residual.begin(), std::minus<>());
  double least = 0;
  for (size_t s = 0; s < shape.subvectors; ++s) {
    least += least_distance(&residual[s * shape.width], quantizer.codeword(s, 0), kCodewords,
                            shape.width);
  }
  const auto decoded = decode(quantizer, encoding.list, rows.entry(r).codes);
  const double error = squared_distance(vector, decoded.data(), size);
  ASSERT_NEAR(error, least, 1e-3);
  ASSERT_GE(encoding.error, std::sqrt(error));
  ASSERT_NEAR(encoding.error, std::sqrt(error), 1e-2);

  // |c + r|² - |c|²
  const std::vector<float> zero(size);
  ASSERT_NEAR(encoding.term,
              squared_distance(decoded.data(), zero.data(), size) -
                  squared_distance(centroid, zero.data(), size),
              1e-3);
}

TEST_P(Encodings, ARowGetsItsNearestCentroidAndCodewordsWithItsTermAndError) {
  for (const Shape& shape : {Shape{1, 1, 1}, Shape{37, 33, 3}, Shape{300, 4, 12}, Shape{5, 9, 6, 4},
                             Shape{700, 11, 3, 8, 0, 1}}) {
    for (const size_t count : {1, 5, 200}) {
      SCOPED_TRACE(testing::Message() << count << " rows of " << shape.subvectors << " subvectors");
      const auto vectors = normal(count * shape.padded(), 5);
      const Rows rows(engine(), random_quantizer(shape), vectors);
      for (size_t r = 0; r < count; ++r) {
        const auto vector = rotate(*rows.quantizer, &vectors[r * shape.padded()]);
        ASSERT_NO_FATAL_FAILURE(expect_best_encoding(rows, r, vector.data()));
      }
    }
  }
}

TEST_P(Encodings, MultiplyingGivesEveryDotProduct) {
  // Each of these sizes takes another tiling on the GPU.
  for (const auto& [rows, count] :
       {std::pair<size_t, uint32_t>{3, 403}, {333, 403}, {3, 16403}, {7, 9403}}) {
    for (const size_t width : {45, 140, 259, 260}) {
      const auto vectors = normal(count * width, 40);
      const auto points = normal(rows * width, 41);
      std::vector<float> products(rows * count, NAN);
      engine().multiply(Points::packed(points.data(), rows, width), vectors.data(), count,
                        products.data());
      for (size_t at = 0; at < products.size(); ++at) {
        ASSERT_NEAR(products[at],
                    dot(&points[at / count * width], &vectors[at % count * width], width), 2e-4);
      }
    }
  }
}

TEST_P(Encodings, TheMatcherReportsExactlyThePairsWithinEachLimit) {
  constexpr size_t kQueries = 45;
  constexpr size_t kRows = 900;
  constexpr uint32_t kWidth = 10;
  const auto queries = normal(kQueries * kWidth, 6);
  const auto rows = normal(kRows * kWidth, 7);
  const auto original_norms = normal(kRows, 8);
  for (const float slope : {0.0F, 0.25F}) {
    Scoring scoring;
    scoring.slope = slope;
    std::vector<float> limits(kQueries);
    for (size_t q = 0; q < kQueries; ++q) limits[q] = static_cast<float>(q);
    std::set<std::pair<size_t, size_t>> found;
    engine()
        .matcher({queries.data(), kQueries, kWidth, 1, kWidth}, scoring)
        ->match(rows.data(), original_norms.data(), kRows, limits.data(), [&](const Match& match) {
          EXPECT_TRUE(found.emplace(match.query, match.row).second);
        });
    for (size_t at = 0; at < kQueries * kRows; ++at) {
      const size_t q = at / kRows;
      const size_t r = at % kRows;
      const double squared = squared_distance(&queries[q * kWidth], &rows[r * kWidth], kWidth);
      const double rank = slope == 0 ? squared : original_norms[r] * (slope * squared - 1);
      if (std::abs(rank - limits[q]) < 1e-3) continue;
      ASSERT_EQ(found.contains({q, r}), rank < limits[q]);
    }
  }
}

}  // namespace
}  // namespace gpuivfpq::test
