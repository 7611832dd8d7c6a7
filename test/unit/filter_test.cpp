// Filters as they are built, against the conditions that they were built from.
#include <gtest/gtest.h>

#include <algorithm>
#include <array>
#include <random>

#include "model/filter_builder.h"

namespace gpuivfpq::test {
namespace {

bool passes(const std::optional<std::vector<Interval>>& intervals, const Word* words) {
  return intervals &&
         Filter{intervals->data(), static_cast<uint32_t>(intervals->size())}.passes(1, words, 1);
}

TEST(Filters, PassExactlyTheRowsThatMeetEveryCondition) {
  std::mt19937 random(1);
  // Sixteen words that span the ends of the scale.
  const auto draw = [&] { return Word{random() % 16} - 8; };
  int passed = 0;
  for (int round = 0; round < 2000; ++round) {
    FilterBuilder builder;
    std::vector<std::pair<uint32_t, std::vector<WordRange>>> conditions(random() % 4);
    for (auto& [word, ranges] : conditions) {
      word = random() % 2;
      ranges.resize(random() % 6);
      for (WordRange& range : ranges) range = {draw(), draw()};
      builder.require(word, ranges);
    }
    const auto intervals = builder.intervals();
    for (int row = 0; row < 20; ++row) {
      const std::array words = {draw(), draw()};
      const bool expected = std::ranges::all_of(conditions, [&](const auto& condition) {
        const Word value = words[condition.first];
        return std::ranges::any_of(condition.second, [&](const WordRange& range) {
          return range.low <= value && value <= range.high;
        });
      });
      ASSERT_EQ(passes(intervals, words.data()), expected) << "round " << round;
      passed += int{expected};
    }
  }
  EXPECT_GT(passed, 5000);
}

TEST(Filters, PastTheLimitTheNarrowestGapsClose) {
  // Pairs of words two apart, a thousand from the next pair.
  std::vector<WordRange> ranges;
  for (Word pair = 0; pair < kMaxIntervals - 1; ++pair) {
    for (const Word word : {1000 * pair, 1000 * pair + 2}) ranges.push_back({word, word});
  }
  FilterBuilder builder;
  builder.require(0, ranges);
  builder.require(1, {{7, 7}});
  const auto intervals = builder.intervals();
  EXPECT_EQ(intervals.value_or(std::vector<Interval>()).size(), kMaxIntervals);
  for (const WordRange& range : ranges) {
    ASSERT_TRUE(passes(intervals, std::array<Word, 2>{range.low, 7}.data()));
    ASSERT_FALSE(passes(intervals, std::array<Word, 2>{range.low, 8}.data()));
    ASSERT_FALSE(passes(intervals, std::array<Word, 2>{range.low + 500, 7}.data()));
  }
}

}  // namespace
}  // namespace gpuivfpq::test
