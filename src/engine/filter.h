// A condition on a row's address, and on its filter words, which stand for the values of its filter
// columns. Both engines evaluate it alike, and neither knows the columns' types.
#pragma once

#include <cstdint>

#include "engine/row_bloom.h"

namespace gpuivfpq {

using Word = uint64_t;
inline constexpr uint32_t kMaxWords = 64;  // in one row
inline constexpr uint32_t kMaxIntervals = 4096;

struct Interval {
  Word low;  // both ends are inclusive
  Word high;
  uint32_t word;  // which of a row's words it is for
  uint32_t end;   // where the intervals of the next word begin
};

// A row passes if it may be among `rows`, and each word that has intervals lies in one of them. The
// intervals of one word are adjacent, sorted and disjoint.
struct Filter {
  const Interval* intervals = nullptr;
  uint32_t size = 0;
  RowBloom rows{};

  GPUIVFPQ_SHARED bool empty() const { return size == 0 && rows.size == 0; }
  size_t bytes() const { return size * sizeof(Interval) + rows.size * sizeof(uint64_t); }

  // A row's words are words[0], words[stride], and so on.
  GPUIVFPQ_SHARED bool passes(RowId id, const Word* words, size_t stride) const {
    for (uint32_t first = 0; first < size; first = intervals[first].end) {
      const Word value = words[intervals[first].word * stride];
      uint32_t low = first;
      for (uint32_t high = intervals[first].end - 1; low < high;) {
        const uint32_t middle = (low + high) / 2;
        if (intervals[middle].high >= value) {
          high = middle;
        } else {
          low = middle + 1;
        }
      }
      if (value < intervals[low].low || value > intervals[low].high) return false;
    }
    return rows.may_contain(id);
  }
};

}  // namespace gpuivfpq
