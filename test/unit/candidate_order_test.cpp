// The choice of a top-k's likely rows, beside a full sort.
#include "model/candidate_order.h"

#include "support.h"

namespace gpuivfpq::test {
namespace {

void expect_sorted_fronts(const std::vector<Key>& keys) {
  std::vector<Key> sorted = keys;
  std::ranges::sort(sorted);
  for (const size_t count : {size_t{1}, (keys.size() + 7) / 8, keys.size()}) {
    std::vector<Candidate> candidates(keys.size());
    for (size_t i = 0; i < keys.size(); ++i) candidates[i] = {{}, {}, i, keys[i]};
    partial_sort_by_cached_key(candidates, count);
    for (size_t i = 0; i < count; ++i) ASSERT_EQ(candidates[i].cached, sorted[i]) << count;
    std::ranges::sort(candidates, {}, &Candidate::id);
    for (size_t i = 0; i < keys.size(); ++i) {
      ASSERT_EQ(candidates[i].id, i);
      ASSERT_EQ(candidates[i].cached, keys[i]);
    }
  }
}

TEST(CandidateOrder, TheFrontIsThatOfAFullSortForAnySpreadOfKeys) {
  for (const size_t size : {1, 2, 63, 64, 65, 128, 768, 8192}) {
    for (const float mean : {0.0F, 1.0F, -1.0F}) {
      for (const float deviation : {0.0F, 1e-6F, 1e-4F, 0.05F, 1e30F}) {
        std::vector<Key> keys;
        for (const float value : normal(size, 1, 1))
          keys.push_back(to_key(mean + deviation * value));
        expect_sorted_fronts(keys);
        // The query's own row, and then the two ends of the range of keys.
        for (const Key outlier : {to_key(0), Key{0}, kExcluded - 1}) {
          keys.push_back(outlier);
          expect_sorted_fronts(keys);
        }
      }
    }
  }
}

}  // namespace
}  // namespace gpuivfpq::test
