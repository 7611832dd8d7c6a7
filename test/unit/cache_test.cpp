// Which lists the cache keeps on the card, and which indexes it keeps at all.
#include "cache/cache.h"

#include "support.h"

namespace gpuivfpq::test {
namespace {

constexpr Shape kShape{64, 2, 2};
constexpr uint32_t kAlice = 10;
constexpr uint32_t kBob = 11;

class Caches : public testing::Test {
 protected:
  Caches() { spread_rows(kShape.lists, 1); }

  // The indexes that are loaded from now on have this many full runs in each of their first lists.
  void spread_rows(uint32_t lists, size_t runs) {
    slots_ = lists * runs * rows_.layout.capacity();
    rows_.members.assign(kShape.lists, {});
    for (size_t row = 0; row < slots_; ++row) rows_.members[row % lists].push_back(row);
  }

  size_t room_for(size_t indexes, size_t lists) const {
    return indexes * cpu_engine().resident_bytes(kShape, 0, 0) + lists * rows_.layout.bytes();
  }

  // Returns null if the index is refused.
  std::shared_ptr<CachedIndex> load(uint32_t role = kAlice) {
    Request request;
    request.key.file = ++files_;
    request.role = role;
    request.evict_in_use = true;
    request.description = {kShape, rows_.layout, 1, slots_, false, 0, {}, {}};
    // The cache takes an index whose file is missing to be dropped. Each path names the root.
    request.description.path.set(std::string(files_, '/'));
    std::shared_ptr<CachedIndex> index = cache_.admit(request);
    if (!index) return nullptr;
    index->touch(role);
    index->apply({.kind = Change::Kind::kQuantizer}, rows_.quantizer->bytes());
    bool kept = true;
    rows_.for_each_run([&](uint32_t list, const RowRun& run) {
      index->apply({Change::Kind::kRun, list, run.first, run.count, 1},
                   {run.bytes, run.layout.bytes()});
      kept = kept && cache_.keep_within_budget(*index, role);
      EXPECT_LE(cache_.card_bytes(), cache_.budget());
    });
    index->apply({.kind = Change::Kind::kClock, .count = Change::kAllLists, .value = 1}, {});
    return kept ? index : nullptr;
  }

  // Adds the run with this number to the first list. Returns whether the index is still cached.
  bool grow(CachedIndex& index, uint32_t run, uint32_t role = kAlice) {
    const uint32_t capacity = rows_.layout.capacity();
    index.apply({Change::Kind::kRun, 0, run * capacity, capacity, 1},
                std::vector<std::byte>(rows_.layout.bytes()));
    return cache_.keep_within_budget(index, role);
  }

  void probe(CachedIndex& index, ListRange lists, int times, uint32_t role = kAlice) const {
    EngineQuery query{rows_.quantizer->centroids()};
    query.lists = lists;
    query.probes = lists.size(kShape);
    for (int time = 0; time < times; ++time) {
      search(cpu_engine(), *index.resident(), query);
      index.touch(role);
      index.note_search(query.probes);
    }
  }

  // One sweep moves only as many lists as it has time for, and the next finds the result.
  void settle() {
    for (uint32_t sweep = 0; sweep < kShape.lists; ++sweep) cache_.sweep();
  }

  size_t host_lists(const CachedIndex& index) const {
    return index.host_bytes() / rows_.layout.bytes();
  }

  Rows rows_ =
      random_rows(kShape, size_t{kShape.lists} * RowLayout(8128, kShape, true, 0).capacity());
  Cache cache_{cpu_engine(), [](const std::string& /*line*/) {}};

 private:
  uint32_t files_ = 0;
  size_t slots_ = 0;
};

TEST_F(Caches, TheListsThatAreProbedMostComeToTheCard) {
  cache_.set_limits({room_for(1, 32), room_for(0, 100)});
  const auto index = load();
  ASSERT_TRUE(index);
  EXPECT_NEAR(host_lists(*index), 32, 1);

  probe(*index, {}, 10);
  probe(*index, {0, 24}, 100);
  settle();
  probe(*index, {0, 24}, 1);
  cache_.sweep();
  EXPECT_NEAR(index->list_use().host_share(), 32.0 * 10 / (64 * 10 + 24 * 101), 0.01);

  probe(*index, {32, 64}, 400);
  settle();
  EXPECT_LT(index->list_use().heat(index->list_use().next(Location::kCard).value_or(0)), 120);
  EXPECT_LE(cache_.card_bytes(), cache_.budget());
}

TEST_F(Caches, SearchesFromBeforeAnIndexSpilledDoNotHideWhichListsAreHot) {
  cache_.set_limits({room_for(1, 100), room_for(0, 100)});
  const auto index = load();
  probe(*index, {}, 1);
  index->note_search(uint64_t{100'000} * kShape.lists);
  cache_.set_limits({room_for(1, 32), room_for(0, 100)});
  const ListUse& use = index->list_use();
  const uint32_t hot = use.next(Location::kCard).value_or(0);
  probe(*index, {hot, hot + 1}, 50);
  settle();
  EXPECT_NE(use.next(Location::kCard), hot);
}

TEST_F(Caches, ListsOfAboutEqualUseKeepTheirPlaces) {
  cache_.set_limits({room_for(2, 64), room_for(0, 100)});
  const auto first = load();
  probe(*first, {}, 50);
  const auto second = load();
  const size_t before = host_lists(*second);
  for (int turn = 0; turn < 4; ++turn) {
    probe(*second, {}, 60);
    settle();
    EXPECT_EQ(host_lists(*second), before);
    probe(*first, {}, 60);
  }
}

TEST_F(Caches, ALoadTakesTheCardFromAnIdleIndexButNotFromABusyOne) {
  cache_.set_limits({room_for(3, 64), room_for(0, 200)});
  const auto idle = load();
  const auto busy = load();
  EXPECT_EQ(host_lists(*busy), 0U);
  EXPECT_GE(host_lists(*idle), 60U);

  probe(*busy, {}, 1);
  const auto prewarmed = load(kBob);
  settle();
  EXPECT_EQ(host_lists(*busy), 0U);
  EXPECT_GE(host_lists(*prewarmed), 60U);

  probe(*prewarmed, {0, 16}, 30, kBob);
  settle();
  EXPECT_NEAR(host_lists(*busy), 16, 2);
}

TEST_F(Caches, OnlyTheRoleThatUsesAnIndexCanHaveItEvicted) {
  cache_.set_limits({room_for(1, 80), 0});
  const auto shared = load(kAlice);
  shared->touch(kBob);
  EXPECT_FALSE(load(kBob));
  EXPECT_NE(cache_.refusal().find("beside the indexes in use"), std::string::npos);

  cache_.set_limits({1, 0});
  cache_.set_limits({room_for(1, 80), 0});
  const auto own = load(kBob);
  EXPECT_TRUE(load(kBob));
  EXPECT_FALSE(cache_.find(own->key()));
}

TEST_F(Caches, ListsFollowAChangeOfTheLimits) {
  const auto index = load();
  cache_.set_limits({room_for(1, 16), room_for(0, 100)});
  EXPECT_NEAR(host_lists(*index), 48, 1);
  cache_.set_limits({room_for(1, 100), room_for(0, 100)});
  settle();
  EXPECT_EQ(cache_.host_bytes(), 0U);
  cache_.set_limits({room_for(1, 16), room_for(0, 40)});
  EXPECT_TRUE(cache_.empty());
  EXPECT_FALSE(load());
  EXPECT_NE(cache_.refusal().find("gpuivfpq.host_memory"), std::string::npos);
}

TEST_F(Caches, AnIndexStaysWhenHostMemoryIsTradedForRoomOnTheCard) {
  cache_.set_limits({room_for(1, 16), room_for(0, 100)});
  const auto index = load();
  cache_.set_limits({room_for(1, 100), 0});
  EXPECT_TRUE(cache_.find(index->key()));
  EXPECT_EQ(cache_.host_bytes(), 0U);
}

TEST_F(Caches, AnIndexWhoseListCannotMoveIsEvictedLikeAnyOther) {
  cache_.set_limits({room_for(2, 112), room_for(0, 40)});
  spread_rows(1, 64);
  const auto immovable = load();
  spread_rows(kShape.lists, 1);
  EXPECT_TRUE(load());
  EXPECT_FALSE(cache_.find(immovable->key()));
}

TEST_F(Caches, APrewarmedIndexGivesWayWhenABusyOneGrows) {
  cache_.set_limits({room_for(2, 130), 0});
  const auto busy = load(kAlice);
  probe(*busy, {}, 1);
  const auto prewarmed = load(kBob);
  ASSERT_TRUE(prewarmed);
  for (uint32_t run = 1; run < 10; ++run) ASSERT_TRUE(grow(*busy, run));
  EXPECT_FALSE(cache_.find(prewarmed->key()));
}

TEST_F(Caches, TheQuantizersOfOtherIndexesDoNotCrowdOutTheListsOfABusyOne) {
  cache_.set_limits({room_for(0, 64), room_for(0, 1000)});
  const auto busy = load(kAlice);
  probe(*busy, {}, 1);
  spread_rows(1, 1);
  for (size_t bytes = 0; bytes < cache_.budget(); bytes += room_for(1, 0)) EXPECT_TRUE(load(kBob));
  EXPECT_LE(host_lists(*busy), 32U);
}

TEST_F(Caches, AListThatIsTooLongForTheCardHoldsUpNoOther) {
  cache_.set_limits({room_for(2, 10), room_for(0, 200)});
  const auto other = load();
  spread_rows(1, 64);
  const auto hot = load();
  probe(*hot, {0, 1}, 10);
  cache_.set_limits({room_for(2, 40), room_for(0, 200)});
  settle();
  EXPECT_EQ(host_lists(*hot), 64U);
  EXPECT_NEAR(host_lists(*other), 24, 2);
}

TEST_F(Caches, ALongListTakesTheCardFromAnIdleIndex) {
  cache_.set_limits({room_for(2, 64), room_for(0, 200)});
  spread_rows(1, 32);
  const auto hot = load();
  spread_rows(kShape.lists, 1);
  const auto idle = load();
  ASSERT_EQ(host_lists(*hot), 32U);
  probe(*hot, {0, 1}, 10);
  settle();
  EXPECT_EQ(host_lists(*hot), 0U);
}

}  // namespace
}  // namespace gpuivfpq::test
