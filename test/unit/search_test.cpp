// Searches of a resident index, against brute force, and the two engines against each other.
#include <array>
#include <map>
#include <numeric>
#include <set>

#include "support.h"

namespace gpuivfpq::test {
namespace {

// With a margin of 0 the key is the squared estimate less the squared error, if that is
// positive, and otherwise comes from the reverse triangle inequality. `rounding` is added to the
// squared estimate.
double expected_key(const Rows& rows, RowId id, const std::vector<float>& query,
                    double rounding = 0) {
  const Entry entry = rows.entry(id - 1);
  const auto decoded = decode(*rows.quantizer, rows.encodings[id - 1].list, entry.codes);
  const double estimate =
      std::sqrt(std::max(0.0, squared_distance(rotate(*rows.quantizer, query.data()).data(),
                                               decoded.data(), query.size()) +
                                  rounding));
  if (estimate > entry.error) return estimate * estimate - double{entry.error} * entry.error;
  return std::pow(std::max(0.0, 0.98 * entry.error - estimate), 2);
}

class Searches : public EngineTest {};
ON_BOTH_ENGINES(Searches);

TEST_P(Searches, EveryRowGetsTheKeyThatItsDecodedVectorImplies) {
  // 260 subvectors outgrow shared memory in single precision, and 500 in half precision too.
  for (const Shape& shape : {Shape{3, 1, 2}, Shape{7, 33, 3}, Shape{5, 96, 4}, Shape{2, 260, 1},
                             Shape{2, 500, 1}, Shape{4, 35, 2, 4, 1}, Shape{4, 17, 2, 8, 0, 1}}) {
    const Rows rows = random_rows(shape, 300);
    const auto index = rows.load(engine());
    const auto vector = normal(shape.padded(), 10);
    for (const Precision precision : {Precision::kSingle, Precision::kHalf}) {
      SCOPED_TRACE(testing::Message()
                   << shape.subvectors << " subvectors, precision " << static_cast<int>(precision));
      EngineQuery query = query_for(vector, shape.lists, 1000);
      query.precision = precision;
      query.table_scale = 1024;
      const double tolerance = (precision == Precision::kHalf ? 3e-3 : 1e-4) *
                               std::sqrt(static_cast<double>(shape.padded()));
      std::set<RowId> seen;
      for (const Candidate& candidate : search(engine(), *index, query)) {
        ASSERT_EQ(candidate.id, rows.members[candidate.position.list][candidate.position.row] + 1);
        const double key = expected_key(rows, candidate.id, vector);
        ASSERT_NEAR(from_key(candidate.position.key), key,
                    std::max(tolerance,
                             std::abs(expected_key(rows, candidate.id, vector, -tolerance) - key)));
        seen.insert(candidate.id);
      }
      EXPECT_EQ(seen.size(), rows.size());
    }
  }
}

TEST_P(Searches, InnerProductKeysScaleWithTheRowsLength) {
  Rows rows = random_rows({4, 8, 2}, 200);
  std::iota(rows.original_norms.begin(), rows.original_norms.end(), 0.0F);
  const auto vector = normal(16, 11);
  EngineQuery query = query_for(vector, 4, 200);
  query.scoring.slope = 0.03F;
  const auto found = search(engine(), *rows.load(engine()), query);
  ASSERT_EQ(found.size(), 200U);
  for (const Candidate& candidate : found) {
    ASSERT_NEAR(from_key(candidate.position.key),
                rows.original_norms[candidate.id - 1] *
                    (0.03 * expected_key(rows, candidate.id, vector) - 1),
                1e-2);
  }
}

TEST_P(Searches, ProbingTakesTheNearestListsWhole) {
  const Shape shape{2500, 2, 2};
  const Rows rows = random_rows(shape, 3000);
  const auto index = rows.load(engine());
  const auto vector = normal(4, 12);
  std::multimap<double, uint32_t> lists;
  for (uint32_t list = 0; list < shape.lists; ++list) {
    lists.emplace(squared_distance(vector.data(), rows.quantizer->centroid(list), 4), list);
  }
  for (const uint32_t probes : {1, 30, 1100, 2499}) {
    std::multiset<RowId> expected;
    auto list = lists.begin();
    for (uint32_t i = 0; i < probes; ++i, ++list) {
      for (const size_t r : rows.members[list->second]) expected.insert(r + 1);
    }
    const auto found = ids_of(search(engine(), *index, query_for(vector, probes, 5000)));
    EXPECT_EQ(std::multiset<RowId>(found.begin(), found.end()), expected) << probes << " probes";
  }
}

TEST_P(Searches, FreedSlotsAreNoCandidates) {
  for (const Shape& shape : {Shape{9, 4, 2}, Shape{5, 200, 2}, Shape{5, 6, 2, 4}}) {
    Rows rows = random_rows(shape, 3000);
    const auto index = rows.load(engine());
    const auto vector = normal(shape.padded(), 14);
    std::vector<RowId> kept =
        ids_of(search(engine(), *index, query_for(vector, shape.lists, 3000)));
    for (size_t place = 0; place < kept.size(); ++place) {
      if (place < 500 || place % 3 == 0) rows.freed.insert(kept[place] - 1);
    }
    std::erase_if(kept, [&](RowId id) { return rows.freed.contains(id - 1); });
    rows.for_each_run([&](uint32_t list, const RowRun& run) { index->put(list, run); });
    EXPECT_EQ(ids_of(search(engine(), *index, query_for(vector, shape.lists, 3000))), kept);
    kept.resize(10);
    EXPECT_EQ(ids_of(search(engine(), *index, query_for(vector, shape.lists, 10))), kept);
  }
}

TEST_P(Searches, AnyCountGivesThatManyOfTheFirstRows) {
  const Rows rows = random_rows({9, 4, 2}, 70000);
  const auto index = rows.load(engine());
  const auto vector = normal(8, 13, 2);
  const auto all = search(engine(), *index, query_for(vector, 9, 100000));
  ASSERT_EQ(all.size(), rows.size());
  for (const uint32_t count : {1, 10, 1025, 2049, 50000}) {
    EXPECT_EQ(ids_of(search(engine(), *index, query_for(vector, 9, count))), ids_of(all, count))
        << count << " rows";
  }
}

TEST_P(Searches, FourBitCodesGiveTheFirstRowsOfTheFullOrder) {
  for (const Shape& shape : {Shape{5, 3, 2, 4}, Shape{5, 200, 2, 4}}) {
    const Rows rows = random_rows(shape, 2000);
    const auto index = rows.load(engine());
    for (uint32_t seed = 50; seed < 55; ++seed) {
      const auto vector = normal(shape.padded(), seed);
      const auto all = search(engine(), *index, query_for(vector, 5, 2000));
      ASSERT_EQ(all.size(), rows.size());
      EXPECT_EQ(ids_of(search(engine(), *index, query_for(vector, 5, 20))), ids_of(all, 20));
    }
  }
}

TEST_P(Searches, FineCodesGiveNearlyTheTrueDistance) {
  for (const Shape& shape :
       {Shape{6, 33, 3, 8, 1}, Shape{6, 10, 12, 4, 1}, Shape{6, 9, 4, 8, 1, 1}}) {
    const auto vectors = normal(500 * shape.padded(), 19);
    const Rows rows(engine(), random_quantizer(shape), vectors);
    const auto index = rows.load(engine());
    const auto vector = normal(shape.padded(), 21);
    for (const uint32_t count : {70, 600}) {
      EngineQuery query = query_for(vector, 6, count);
      query.refine = true;
      const auto found = search(engine(), *index, query);
      ASSERT_EQ(found.size(), std::min(count, 500U));
      for (const Candidate& candidate : found) {
        const double truth = squared_distance(
            vector.data(), &vectors[(candidate.id - 1) * shape.padded()], shape.padded());
        // Each component is within half a step, and the largest component is 127 steps.
        ASSERT_NEAR(std::sqrt(candidate.refined), std::sqrt(truth),
                    rows.entry(candidate.id - 1).error / 127);
      }
    }
  }
}

TEST_P(Searches, ACursorWalksThroughTiesWithoutLosingOrRepeatingARow) {
  const Shape shape{3, 2, 2};
  const auto distinct = normal(12, 14);
  std::vector<float> vectors(size_t{3000} * 4);
  for (size_t i = 0; i < vectors.size(); ++i) vectors[i] = distinct[i % distinct.size()];
  const Rows rows(cpu_engine(), random_quantizer(shape), vectors);
  const auto index = rows.load(engine());
  const auto vector = normal(4, 15);
  const auto all = search(engine(), *index, query_for(vector, 3, 3000));

  std::vector<Candidate> walked;
  EngineQuery query = query_for(vector, 3, 431);
  for (auto part = search(engine(), *index, query); !part.empty() && walked.size() <= 3000;
       part = search(engine(), *index, query)) {
    walked.insert(walked.end(), part.begin(), part.end());
    query.from = part.back().position;
    ++query.from.row;
  }
  EXPECT_EQ(walked.size(), 3000U);
  EXPECT_EQ(ids_of(walked), ids_of(all));
}

TEST_P(Searches, AQueryHasTheSameAnswerAloneAndInABatch) {
  // There are enough queries and lists for the GPU to tile the batch differently from one query. It
  // sums short and long vectors in different orders.
  for (const Shape& shape : {Shape{901, 40, 2, 8, 0, 1}, Shape{901, 20, 13}}) {
    const Rows rows = random_rows(shape, 4000);
    const auto index = rows.load(engine());
    std::vector<std::vector<float>> vectors(151);
    std::vector<EngineQuery> queries;
    for (uint32_t q = 0; q < vectors.size(); ++q) {
      vectors[q] = normal(shape.padded(), 20 + q);
      queries.push_back(query_for(vectors[q], 20 + q % 7 * 9, 200 - q));
    }
    const auto stream = engine().search_stream({StreamPriority::kLow});
    stream->start(*index, queries);
    for (size_t q = 0; q < queries.size(); q += 5) {
      const auto together = sorted_result(*stream, q);
      const auto alone = search(engine(), *index, queries[q]);
      ASSERT_FALSE(alone.empty());
      ASSERT_EQ(ids_of(together), ids_of(alone));
      EXPECT_EQ(together.back().position.key, alone.back().position.key);
    }
  }
}

// Many rows tie, so that pieces and shortlists end in the middle of ties.
Rows rows_with_ties(const Shape& shape, size_t count) {
  const auto distinct = normal(5000 * shape.padded(), 22);
  std::vector<float> vectors(count * shape.padded());
  for (size_t i = 0; i < vectors.size(); ++i) vectors[i] = distinct[i % distinct.size()];
  return {cpu_engine(), random_quantizer(shape), vectors};
}

TEST_P(Searches, ABatchInPiecesGivesWhatItGivesInOne) {
  Rows rows = rows_with_ties({300, 4, 2, 8, 1}, 40000);
  rows.add_words(1, [](size_t r, size_t /*word*/) { return r % 1000; });
  const auto index = rows.load(engine());
  const auto vector = normal(8, 23);
  const std::array<Interval, 3> filters = {{{0, 499, 0, 1}, {7, 7, 0, 1}, {1000, 1000, 0, 1}}};
  for (const int kind : {0, 1, 2, 3}) {
    std::vector<EngineQuery> queries;
    for (const auto& [probes, count] :
         {std::pair(300, 10), {2, 100}, {150, 5000}, {9, 30}, {1, 1}, {3, 8}}) {
      EngineQuery& query = queries.emplace_back(query_for(vector, probes, count));
      query.refine = kind == 1;
      query.scoring.slope = kind == 2 ? 0.01F : 0;
      if (kind != 3) continue;
      query.filter = {&filters[queries.size() % filters.size()], 1};
      query.min_passing_rows = count;
    }
    const auto whole = engine().search_stream({});
    const auto pieces = engine().search_stream({StreamPriority::kHigh, 9000});
    whole->start(*index, queries);
    pieces->start(*index, queries);
    for (size_t q = 0; q < queries.size(); ++q) {
      SCOPED_TRACE(testing::Message() << "kind " << kind << ", query " << q);
      const auto expected = sorted_result(*whole, q);
      const auto found = sorted_result(*pieces, q);
      ASSERT_EQ(ids_of(found), ids_of(expected));
      EXPECT_TRUE(
          std::ranges::equal(found, expected, {}, &Candidate::refined, &Candidate::refined));
      EXPECT_EQ(pieces->counts(q).passed, whole->counts(q).passed);
    }
  }
}

TEST_P(Searches, ABatchInPiecesMissesNoRowWhileItsListsMove) {
  const Rows rows = random_rows({6, 32, 1}, 20000);
  const auto vector = normal(32, 16);
  const EngineQuery query = query_for(vector, 6, 20000);
  const auto index = rows.load(engine(), 200);
  const auto expected = ids_of(search(engine(), *index, query));
  const auto stream = engine().search_stream({StreamPriority::kHigh, 64});
  stream->start(*index, {&query, 1});
  for (size_t limit = 400; !stream->finished(); limit *= 2) {
    if (limit > 2 * rows.size()) break;
    rows.for_each_run([&](uint32_t list, const RowRun& run) { index->put(list, run); }, limit);
  }
  EXPECT_EQ(ids_of(sorted_result(*stream)), expected);
}

TEST_P(Searches, AFewRowsOfVeryManyAreTheFirstOfTheFullOrder) {
  const Rows rows = rows_with_ties({4, 2, 2}, 300000);
  const auto index = rows.load(engine());
  const auto vector = normal(4, 24);
  const auto all = search(engine(), *index, query_for(vector, 4, 300000));
  ASSERT_EQ(all.size(), rows.size());
  for (const uint32_t count : {1, 100, 146, 400, 2048}) {
    EXPECT_EQ(ids_of(search(engine(), *index, query_for(vector, 4, count))), ids_of(all, count))
        << count << " rows";
  }
}

TEST_P(Searches, ProbingTakesTheNearestOfVeryManyLists) {
  // Near the query, the odd lists have a row, whose id is the list's number.
  const Shape shape{150000, 2, 2};
  const auto quantizer = random_quantizer(shape);
  const auto index = engine().resident(quantizer, 0);
  const RowLayout layout(64, shape, false, 0);
  std::vector<std::byte> bytes(layout.bytes());
  const auto vector = normal(4, 25);
  std::vector<std::pair<double, uint32_t>> lists;
  for (uint32_t list = 0; list < shape.lists; ++list) {
    lists.emplace_back(squared_distance(vector.data(), quantizer->centroid(list), 4), list);
  }
  std::ranges::sort(lists);
  for (const auto& [distance, list] : std::span(lists).first(4000)) {
    layout.set_id(bytes.data(), 0, list);
    if (list % 2 == 1) index->put(list, {layout, bytes.data(), 0, 1});
  }
  for (const uint32_t probes : {5, 700, 3000}) {
    std::set<RowId> expected;
    for (const auto& [distance, list] : std::span(lists).first(probes)) {
      if (list % 2 == 1) expected.insert(list);
    }
    const auto found = ids_of(search(engine(), *index, query_for(vector, probes, 3000)));
    EXPECT_EQ(std::set(found.begin(), found.end()), expected) << probes << " probes";
  }
}

TEST_P(Searches, ABatchSeesTheChangesBeforeItAndNoneAfter) {
  const Rows rows = random_rows({6, 32, 1}, 4000);
  const auto vector = normal(32, 16);
  const EngineQuery query = query_for(vector, 6, 5000);
  const auto index = rows.load(engine(), 0);
  EXPECT_TRUE(search(engine(), *index, query).empty());

  // Put the same runs repeatedly with more rows in them, so that the lists move as they grow.
  const auto put = [&](uint32_t list, const RowRun& run) { index->put(list, run); };
  rows.for_each_run(put, 2);
  rows.for_each_run(put, 5);
  const auto early = engine().search_stream({StreamPriority::kHigh});
  early->start(*index, {&query, 1});
  rows.for_each_run(put, 300);
  rows.for_each_run(put);
  const auto late = search(engine(), *index, query);

  EXPECT_EQ(ids_of(sorted_result(*early)),
            ids_of(search(engine(), *rows.load(engine(), 5), query)));
  EXPECT_EQ(ids_of(late), ids_of(search(engine(), *rows.load(engine()), query)));
  EXPECT_EQ(late.size(), rows.size());
}

TEST(GpuAgainstCpu, BothEnginesEncodeAndRankAlike) {
  Engine* gpu = Card::engine();
  if (gpu == nullptr) return;
  const Shape shape{50, 48, 4};
  const auto quantizer = random_quantizer(shape);
  const auto vectors = normal(3000 * shape.padded(), 17);
  const Rows by_cpu(cpu_engine(), quantizer, vectors);
  const Rows by_gpu(*gpu, quantizer, vectors);
  // A near tie may go either way.
  const size_t same =
      std::inner_product(by_cpu.codes.begin(), by_cpu.codes.end(), by_gpu.codes.begin(), size_t{0},
                         std::plus<>(), std::equal_to<>());
  EXPECT_GT(same, by_cpu.codes.size() * 999 / 1000);

  const auto vector = normal(shape.padded(), 18);
  const EngineQuery query = query_for(vector, 12, 100);
  const auto on_cpu = search(cpu_engine(), *by_gpu.load(cpu_engine()), query);
  const auto on_gpu = search(*gpu, *by_gpu.load(*gpu), query);
  ASSERT_EQ(on_cpu.size(), 100U);
  ASSERT_EQ(on_gpu.size(), 100U);
  for (size_t i = 0; i < on_cpu.size(); ++i) {
    EXPECT_NEAR(from_key(on_gpu[i].position.key), from_key(on_cpu[i].position.key), 1e-2);
    EXPECT_NEAR(expected_key(by_gpu, on_gpu[i].id, vector), from_key(on_cpu[i].position.key), 1e-2);
  }
}

}  // namespace
}  // namespace gpuivfpq::test
