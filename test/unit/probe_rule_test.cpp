// Searches that choose their lists by a rule, compared with the lists that the rule should reach.
#include <set>

#include "support.h"

namespace gpuivfpq::test {
namespace {

constexpr ProbeRule kRule{.gap = 0.4F,
                          .times_nearest = 1.2F,
                          .times_neighbour = 0.9F,
                          .usual_ratio = 1,
                          .far_ratio = 1.3F};

struct ListAt {
  double distance;
  uint32_t list;

  bool operator<(const ListAt& other) const { return distance < other.distance; }
};

std::vector<ListAt> lists_by_distance(const Quantizer& quantizer, const float* vector) {
  std::vector<ListAt> lists(quantizer.shape().lists);
  for (uint32_t list = 0; list < lists.size(); ++list)
    lists[list] = {squared_distance(vector, quantizer.centroid(list), quantizer.shape().padded()),
                   list};
  std::sort(lists.begin(), lists.end());
  return lists;
}

// Checks one query's answer and what the engine says of its centroids. Returns the lists probed.
size_t expect_lists_reached(const Rows& rows, const EngineQuery& query, SearchStream& stream,
                            size_t number) {
  const std::vector<RowId> found = ids_of(sorted_result(stream, number));
  const std::vector<ListAt> lists = lists_by_distance(*rows.quantizer, query.vector);
  const CentroidDistances centroids = stream.counts(number).centroids;
  EXPECT_NEAR(centroids.nearest, lists[0].distance, 1e-4);
  EXPECT_NEAR(centroids.third, lists[2].distance, 1e-4);

  const double reach = query.further.reach(centroids);
  const size_t within =
      std::ranges::count_if(lists, [&](ListAt list) { return list.distance <= reach; });
  const size_t probes = std::clamp<size_t>(within, query.probes, query.most_probes());
  std::multiset<RowId> expected;
  for (const ListAt& list : std::span(lists).first(probes)) {
    for (const size_t r : rows.members[list.list]) {
      if (query.filter.empty() || r % 2 == 0) expected.insert(r + 1);
    }
  }
  EXPECT_EQ(std::multiset(found.begin(), found.end()), expected) << "query " << number;

  if (probes == lists.size()) {
    EXPECT_EQ(centroids.unprobed, INFINITY);
  } else {
    EXPECT_LE(centroids.unprobed, lists[probes].distance + 1e-4);
    // Otherwise a scan would ask again for lists that it has, or not ask for those that it lacks.
    EXPECT_EQ(centroids.unprobed > reach, probes >= within) << "query " << number;
  }
  return probes;
}

class ProbeRules : public EngineTest {};
ON_BOTH_ENGINES(ProbeRules);

TEST_P(ProbeRules, EachQueryOfABatchProbesTheListsWithinItsOwnReach) {
  const Interval even{0, 0, 0, 1};
  for (const uint32_t lists : {3U, 301U, 9001U}) {
    const Shape shape{lists, 4, 2};
    Rows rows = random_rows(shape, 5000);
    rows.add_words(1, [](size_t r, size_t /*word*/) { return r % 2; });
    const auto index = rows.load(engine());
    std::vector<std::vector<float>> vectors;
    std::vector<EngineQuery> queries;
    // More than a warp's lanes, and with very unequal work.
    for (uint32_t q = 0; q < 70; ++q) {
      vectors.push_back(normal(shape.padded(), 100 + q));
      EngineQuery& query = queries.emplace_back(query_for(vectors.back(), 1 + q % 3, 5000));
      // Racecheck tracks every lookup of a scan, so only a few queries reach thousands of lists.
      const float step = lists > 1000 && q % 8 != 1 ? 0.08F : 0.3F;
      query.further = {q % 4 == 0 ? std::min(20U, lists) : lists, 3, kRule,
                       step * static_cast<float>(q % 35)};
    }
    for (const bool filtered : {false, true}) {
      for (EngineQuery& query : queries) query.filter = {&even, filtered ? 1U : 0U};
      for (const size_t scratch_rows : {StreamOptions().scratch_rows, size_t{70000}}) {
        const auto stream = engine().search_stream({StreamPriority::kHigh, scratch_rows});
        stream->start(*index, queries);
        std::set<size_t> counts;
        for (size_t q = 0; q < queries.size(); ++q)
          counts.insert(expect_lists_reached(rows, queries[q], *stream, q));
        EXPECT_GE(counts.size(), lists == 3 ? 2U : 20U);
      }
    }
  }
}

TEST(ProbeRule, TheReachGrowsWithTheNeighboursDistanceAndHasNoStep) {
  const CentroidDistances centroids{1, 1.1F};
  float before = kRule.reach(centroids, 0);
  EXPECT_FLOAT_EQ(before, 1.2F);
  for (int step = 1; step <= 400; ++step) {
    const float reach = kRule.reach(centroids, 0.01F * static_cast<float>(step));
    ASSERT_GE(reach, before);
    ASSERT_LE(reach, before + 0.04F);
    before = reach;
  }
  EXPECT_GT(before, 4);
}

TEST(ProbeRule, ACentroidOfAnotherClusterIsNoAnchor) { EXPECT_LT(kRule.reach({1, 10}, 1), 2); }

}  // namespace
}  // namespace gpuivfpq::test
