// An engine gives the same answers wherever an index's lists are.
#include <deque>

#include "support.h"

namespace gpuivfpq::test {
namespace {

using Found = std::vector<std::pair<RowId, Key>>;

class HostLists : public EngineTest {
 protected:
  std::vector<Found> answers(ResidentIndex& index, std::span<const EngineQuery> queries,
                             size_t scratch_rows = StreamOptions().scratch_rows) const {
    const auto stream =
        engine().search_stream({StreamPriority::kLow, scratch_rows, 2 * scratch_rows});
    stream->start(index, queries);
    std::vector<Found> all(queries.size());
    for (size_t q = 0; q < queries.size(); ++q) {
      for (const Candidate& row : sorted_result(*stream, q))
        all[q].emplace_back(row.id, row.position.key);
    }
    return all;
  }

  std::vector<EngineQuery> queries_for(const Shape& shape, size_t count, uint32_t probes) {
    std::vector<EngineQuery> queries;
    queries.reserve(count);
    for (uint32_t q = 0; q < count; ++q)
      queries.push_back(query_for(vectors_.emplace_back(normal(shape.padded(), q)), probes, 50));
    return queries;
  }

 private:
  std::deque<std::vector<float>> vectors_;
};
ON_BOTH_ENGINES(HostLists);

// Moves the lists that have rows, except for each third one.
void move_most(ResidentIndex& index, const Rows& rows, Location to) {
  for (uint32_t list = 0; list < rows.members.size(); ++list) {
    if (list % 3 != 0 && !rows.members[list].empty()) index.move(list, to);
  }
}

// The staging areas grow with the scratch sizes. Those give one window, several windows, and
// several pieces with lists that are too long to be staged.
TEST_P(HostLists, AnswersAreThoseOfAnIndexThatIsAllOnTheCard) {
  for (const Shape& shape : {Shape{60, 4, 2}, Shape{30, 70, 1}, Shape{30, 6, 2, 8, 1}}) {
    const Rows rows = random_rows(shape, 4000);
    const auto on_card = rows.load(engine());
    const auto spilled = rows.load(engine());
    move_most(*spilled, rows, Location::kHost);
    for (const size_t count : {1, 3, 40}) {
      std::vector<EngineQuery> queries = queries_for(shape, count, shape.lists / 4);
      for (EngineQuery& query : queries) query.refine = shape.fine_bytes() > 0;
      const std::vector<Found> expected = answers(*on_card, queries);
      ASSERT_EQ(expected.back().size(), 50U);
      for (const size_t scratch_rows : {1 << 22, 1 << 17, 1 << 15, 1 << 13}) {
        EXPECT_EQ(answers(*spilled, queries, scratch_rows), expected)
            << shape.subvectors << " subvectors, " << count << " queries, " << scratch_rows;
      }
    }
  }
}

TEST_P(HostLists, SoAreThoseUnderAFilterByInnerProductAndInHalfPrecision) {
  const Shape shape{24, 40, 1};
  Rows rows = random_rows(shape, 2000);
  rows.add_words(1, [](size_t row, size_t /*word*/) { return row % 10; });
  for (size_t row = 0; row < rows.size(); ++row)
    rows.original_norms[row] = static_cast<float>(1 + row % 97);
  const auto on_card = rows.load(engine());
  const auto spilled = rows.load(engine());
  move_most(*spilled, rows, Location::kHost);
  const Interval two_in_ten{3, 4, 0, 1};
  for (const std::string_view kind : {"filter", "inner product", "half"}) {
    std::vector<EngineQuery> queries = queries_for(shape, 9, 6);
    for (EngineQuery& query : queries) {
      if (kind == "filter") {
        query.filter = {&two_in_ten, 1};
        query.min_passing_rows = 200;
      } else if (kind == "inner product") {
        query.scoring.slope = 0.002F;
      } else {
        query.precision = Precision::kHalf;
        query.table_scale = 100;
      }
    }
    const std::vector<Found> expected = answers(*on_card, queries);
    ASSERT_EQ(expected.back().size(), 50U);
    EXPECT_EQ(answers(*spilled, queries, 1 << 16), expected) << kind;
  }
}

TEST_P(HostLists, HostMemoryShrinksAsScatteredListsLeaveIt) {
  const Shape shape{1000, 2, 2};
  Rows rows = random_rows(shape, shape.lists);
  for (size_t list = 0; list < shape.lists; ++list) rows.members[list] = {list};
  const auto index = rows.load(engine());
  const std::vector<float> origin(shape.padded());
  const std::vector<EngineQuery> queries = {query_for(origin, shape.lists, shape.lists)};
  const std::vector<Found> expected = answers(*index, queries);
  for (uint32_t list = 0; list < shape.lists; ++list) index->move(list, Location::kHost);
  const size_t before = index->host_bytes();
  move_most(*index, rows, Location::kCard);
  EXPECT_LT(index->host_bytes(), before * 2 / 5);
  EXPECT_EQ(answers(*index, queries), expected);
}

TEST_P(HostLists, AListGrowsAndLosesRowsInHostMemoryAndThenComesBack) {
  const Shape shape{20, 4, 2};
  Rows rows = random_rows(shape, 20000);
  const std::vector<EngineQuery> queries = queries_for(shape, 10, shape.lists);
  const auto index = rows.load(engine(), 5);
  move_most(*index, rows, Location::kHost);
  for (size_t row = 0; row < rows.size(); row += 7) rows.freed.insert(row);
  rows.for_each_run([&](uint32_t list, const RowRun& run) { index->put(list, run); });
  const auto on_card = rows.load(engine());
  const std::vector<Found> expected = answers(*on_card, queries);
  EXPECT_EQ(answers(*index, queries), expected);
  EXPECT_GT(index->host_bytes(), on_card->bytes() / 3);
  EXPECT_LT(index->bytes(), on_card->bytes() * 2 / 3);

  move_most(*index, rows, Location::kCard);
  EXPECT_EQ(answers(*index, queries), expected);
  EXPECT_EQ(index->host_bytes(), 0U);
}

TEST_P(HostLists, AListThatGrowsPastAMissingRunShowsNoRowsThere) {
  const Shape shape{4, 4, 2};
  const Rows rows = random_rows(shape, 8000);
  const auto index = rows.load(engine(), 5);
  move_most(*index, rows, Location::kHost);
  std::vector<RowId> expected;
  rows.for_each_run([&](uint32_t list, const RowRun& run) {
    const uint32_t count = run.first == 0 ? 5 : run.count;
    for (uint32_t slot = 0; slot < count; ++slot) expected.push_back(run[slot].id);
    if (run.first > 0) index->put(list, run);
  });
  ASSERT_GT(expected.size(), 5 * shape.lists);
  EngineQuery query = queries_for(shape, 1, shape.lists).front();
  query.count = rows.size();
  std::vector<RowId> found = ids_of(search(engine(), *index, query));
  std::erase(found, kNoRow);
  std::ranges::sort(found);
  std::ranges::sort(expected);
  EXPECT_EQ(found, expected);
}

TEST_P(HostLists, ListsMayMoveWhileABatchRuns) {
  const Shape shape{20, 4, 2};
  const Rows rows = random_rows(shape, 20000);
  const auto index = rows.load(engine());
  const std::vector<EngineQuery> queries = queries_for(shape, 10, shape.lists);
  const std::vector<RowId> expected = ids_of(search(engine(), *index, queries.back()));
  const auto stream = engine().search_stream({StreamPriority::kLow, 1 << 15, 1 << 18});
  stream->start(*index, queries);
  for (int turn = 0; !stream->finished() || turn < 2; ++turn)
    move_most(*index, rows, turn % 2 == 0 ? Location::kHost : Location::kCard);
  EXPECT_EQ(ids_of(sorted_result(*stream, queries.size() - 1)), expected);
}

TEST_P(HostLists, EachProbeIsCountedOnce) {
  const Shape shape{20, 4, 2};
  const Rows rows = random_rows(shape, 20000);
  const auto index = rows.load(engine());
  move_most(*index, rows, Location::kHost);
  const std::vector<EngineQuery> queries = queries_for(shape, 12, 5);
  std::vector<uint32_t> expected(shape.lists);
  for (const EngineQuery& query : queries) {
    std::vector<uint32_t> lists(shape.lists);
    std::iota(lists.begin(), lists.end(), 0);
    std::ranges::sort(lists, {}, [&](uint32_t list) {
      return squared_distance(query.vector, rows.quantizer->centroid(list), shape.padded());
    });
    for (const uint32_t list : std::span(lists).first(5)) ++expected[list];
  }
  answers(*index, queries, 1 << 13);
  EXPECT_EQ(index->probe_counts(), expected);
  answers(*index, queries, 1 << 17);  // This time the lists fit the staging areas.
  for (uint32_t& count : expected) count *= 2;
  EXPECT_EQ(index->probe_counts(), expected);
}

}  // namespace
}  // namespace gpuivfpq::test
