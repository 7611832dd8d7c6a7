// Compares searches that rule out rows by a filter, a limit or their norm with searches that do
// not.
#include <map>
#include <set>

#include "engine/cpu_quantizer.h"
#include "model/row_bloom_builder.h"
#include "support.h"

namespace gpuivfpq::test {
namespace {

std::vector<RowId> sorted_ids(const std::vector<Candidate>& candidates) {
  std::vector<RowId> ids = ids_of(candidates);
  std::ranges::sort(ids);
  return ids;
}

// Spreads the rows' norms over three orders of magnitude.
void spread_lengths(Rows& rows) {
  std::mt19937 random(3);
  for (float& original_norm : rows.original_norms)
    original_norm = std::pow(10.0F, std::uniform_real_distribution<float>(0, 3)(random));
}

class Prefilters : public EngineTest {};
ON_BOTH_ENGINES(Prefilters);

TEST_P(Prefilters, AFilterLeavesOutJustTheRowsThatFailItAndChangesNoKey) {
  // Word 0 in {3, 10 to 40}, and word 34 at least 2^63.
  const std::vector<Interval> intervals = {
      {3, 3, 0, 2}, {10, 40, 0, 2}, {Word{1} << 63, UINT64_MAX, 34, 3}};
  // The shapes have fine codes, 4-bit codes, and a lookup table that takes several passes.
  for (const Shape& shape : {Shape{7, 33, 3, 8, 1}, Shape{4, 35, 2, 4}, Shape{2, 500, 1}}) {
    Rows rows = random_rows(shape, 900);
    rows.add_words(
        35, [](size_t r, size_t word) { return word == 0 ? r % 200 : Word{r + word} << 63; });
    const auto index = rows.load(engine());
    const auto vector = normal(shape.padded(), 10);
    for (const Precision precision : {Precision::kSingle, Precision::kHalf}) {
      EngineQuery query = query_for(vector, shape.lists, 1000);
      query.precision = precision;
      query.refine = shape.refined != 0;
      std::map<RowId, Candidate> expected;
      for (const Candidate& candidate : search(engine(), *index, query)) {
        const size_t r = candidate.id - 1;
        if ((r % 200 == 3 || (r % 200 >= 10 && r % 200 <= 40)) && r % 2 == 1)
          expected[candidate.id] = candidate;
      }
      query.filter = {intervals.data(), 3};
      const auto found = search(engine(), *index, query);
      ASSERT_EQ(found.size(), 80U);
      for (const Candidate& candidate : found) {
        ASSERT_EQ(expected.count(candidate.id), 1U);
        EXPECT_NEAR(from_key(candidate.position.key), from_key(expected[candidate.id].position.key),
                    1e-2);
        EXPECT_EQ(candidate.refined, expected[candidate.id].refined);
      }
    }
  }
}

TEST_P(Prefilters, UnderAFilterTheNearestListsAreProbedUntilEnoughRowsPass) {
  const Shape shape{700, 2, 2};
  Rows rows = random_rows(shape, 4000);
  rows.add_words(1, [](size_t r, size_t /*word*/) { return r % 100; });
  const auto index = rows.load(engine());
  const auto vector = normal(4, 12);
  std::multimap<double, uint32_t> lists;
  for (uint32_t list = 0; list < shape.lists; ++list) {
    lists.emplace(squared_distance(vector.data(), rows.quantizer->centroid(list), 4), list);
  }

  struct Case {
    Interval passing;
    uint32_t probes;
    uint64_t min_passing_rows;
  };
  const std::vector<Case> cases = {{{0, 49, 0, 1}, 1, 300},
                                   {{0, 49, 0, 1}, 200, 5},
                                   {{7, 7, 0, 1}, 3, 25},
                                   {{7, 7, 0, 1}, 3, 1000},
                                   {{100, 200, 0, 1}, 3, 10}};
  std::vector<EngineQuery> queries;
  for (const Case& each : cases) {
    EngineQuery& query = queries.emplace_back(query_for(vector, each.probes, 4000));
    query.min_passing_rows = each.min_passing_rows;
    query.filter = {&each.passing, 1};
  }
  const auto stream = engine().search_stream({StreamPriority::kHigh});
  stream->start(*index, queries);
  for (size_t q = 0; q < cases.size(); ++q) {
    const auto& [passing, probes, min_passing_rows] = cases[q];
    std::set<RowId> expected;
    uint32_t probed = 0;
    for (const auto& [distance, list] : lists) {
      if (probed++ >= probes && expected.size() >= min_passing_rows) break;
      for (const size_t r : rows.members[list]) {
        if (r % 100 >= passing.low && r % 100 <= passing.high) expected.insert(r + 1);
      }
    }
    EXPECT_EQ(sorted_ids(sorted_result(*stream, q)), std::vector(expected.begin(), expected.end()))
        << "case " << q;
    EXPECT_EQ(stream->counts(q).passed, expected.size()) << "case " << q;
  }
}

TEST_P(Prefilters, ASetOfRowsLetsAllOfThemPassAndFewOthers) {
  const Shape shape{40, 4, 2};
  Rows rows = random_rows(shape, 9000);
  rows.add_words(1, [](size_t r, size_t /*word*/) { return r % 2; });
  const auto index = rows.load(engine());
  const auto vector = normal(8, 14);
  const Interval odd{1, 1, 0, 1};

  // The second set has far too few words, so that other rows pass too.
  const std::array<size_t, 2> words = {4096, 30};
  std::vector<RowBloomBuilder> sets;
  std::vector<EngineQuery> queries;
  for (const size_t most_words : words) {
    RowBloomBuilder& set = sets.emplace_back(300, 9000, most_words);
    for (RowId id = 15; id <= 4500; id += 15) set.add(id);
    EngineQuery& query = queries.emplace_back(query_for(vector, 1, 9000));
    query.min_passing_rows = 9000;
    query.filter = {&odd, 1, set.bloom()};
  }
  const auto stream = engine().search_stream({StreamPriority::kHigh});
  stream->start(*index, queries);
  for (size_t q = 0; q < queries.size(); ++q) {
    std::vector<RowId> expected;
    for (RowId id = 2; id <= 9000; id += 2) {
      const bool passes = queries[q].filter.rows.may_contain(id);
      EXPECT_TRUE(passes || id % 15 != 0 || id > 4500) << id;
      if (passes) expected.push_back(id);
    }
    EXPECT_EQ(sorted_ids(sorted_result(*stream, q)), expected);
    EXPECT_LE(expected.size(), q == 0 ? 175U : 600U);
  }
}

TEST_P(Prefilters, ARangeOfListsGivesTheirRowsAndNoOther) {
  const Shape shape{600, 2, 2};
  Rows rows = random_rows(shape, 4000);
  rows.add_words(1, [](size_t r, size_t /*word*/) { return r % 3; });
  const auto index = rows.load(engine());
  const auto vector = normal(4, 15);
  const Interval third{0, 0, 0, 1};
  for (const ListRange lists : {ListRange{0, 1}, {7, 580}, {599, 600}}) {
    for (const uint32_t intervals : {0, 1}) {
      EngineQuery query = query_for(vector, lists.size(shape), 4000);
      query.lists = lists;
      query.filter = {&third, intervals};
      std::set<RowId> expected;
      for (uint32_t list = lists.first; list < lists.end; ++list) {
        for (const size_t r : rows.members[list]) {
          if (intervals == 0 || r % 3 == 0) expected.insert(r + 1);
        }
      }
      EXPECT_EQ(sorted_ids(search(engine(), *index, query)),
                std::vector(expected.begin(), expected.end()));
    }
  }
}

TEST_P(Prefilters, ALimitGivesEveryRowUpToItAndNoOther) {
  const Rows rows = random_rows({9, 4, 2}, 9000);
  const auto index = rows.load(engine());
  const auto vector = normal(8, 13, 2);
  EngineQuery query = query_for(vector, 9, 10000);
  query.limit = kExcluded - 1;
  const auto all = search(engine(), *index, query);
  ASSERT_EQ(all.size(), rows.size());
  for (const size_t within : {0, 1, 33, 5000}) {
    query.limit = all[within].position.key - 1;
    EXPECT_EQ(ids_of(search(engine(), *index, query)), ids_of(all, within));
    ++query.limit;
    EXPECT_EQ(ids_of(search(engine(), *index, query)), ids_of(all, within + 1));
  }
}

TEST_P(Prefilters, SkippingRowsOfSmallNormChangesNoInnerProductResult) {
  // This is enough work for the GPU to run a threshold prepass for the batch, but not for one
  // query.
  const Shape shape{64, 96, 1};
  Rows rows = random_rows(shape, 12000);
  spread_lengths(rows);
  const auto index = rows.load(engine());
  std::vector<std::vector<float>> vectors(64);
  std::vector<EngineQuery> queries;
  for (uint32_t q = 0; q < vectors.size(); ++q) {
    vectors[q] = normal(shape.padded(), 20 + q);
    // The last query asks for more rows than the prepass finds.
    EngineQuery& query =
        queries.emplace_back(query_for(vectors[q], 64 - q, q == 63 ? 3000 : 10 + q));
    query.scoring.slope = 0.002F;
  }
  const auto stream = engine().search_stream({StreamPriority::kHigh});
  stream->start(*index, queries);
  for (size_t q = 0; q < queries.size(); q += 9) {
    EngineQuery unlimited = queries[q];
    unlimited.count = rows.size();
    EXPECT_EQ(ids_of(sorted_result(*stream, q)),
              ids_of(search(engine(), *index, unlimited), queries[q].count));
  }
}

TEST(CpuPrefilters, MostRowsOfUnequalLengthAreNotScored) {
  Rows rows = random_rows({8, 16, 2}, 20000);
  const auto vector = normal(32, 5);
  EngineQuery query = query_for(vector, 8, 100);
  query.scoring.slope = 0.005F;
  const CpuQuantizer quantizer(rows.quantizer);
  const auto count = [&] {
    ProbeCounts counts;
    quantizer.search(query, counts, [&](uint32_t wanted, auto /*next*/, const RunVisitor& visit) {
      rows.for_each_run([&](uint32_t list, const RowRun& run) {
        if (list == wanted) visit(run, {});
      });
    });
    EXPECT_EQ(counts.probed, rows.size());
    return counts.scored;
  };
  EXPECT_EQ(count(), rows.size());
  spread_lengths(rows);
  EXPECT_LT(count(), rows.size() / 4);
}

}  // namespace
}  // namespace gpuivfpq::test
