// Makes a Filter from conditions on words, all of which must hold.
#pragma once

#include <map>
#include <optional>
#include <vector>

#include "engine/filter.h"

namespace gpuivfpq {

// Empty if `low` is above `high`.
struct WordRange {
  Word low;
  Word high;
};

class FilterBuilder {
 public:
  // The word must lie in one of the ranges, which may overlap and come in any order.
  void require(uint32_t word, std::vector<WordRange> ranges);

  // Nothing if no row can pass. Past kMaxIntervals the narrowest gaps are closed, which lets more
  // rows pass and never fewer.
  std::optional<std::vector<Interval>> intervals() const;

 private:
  std::map<uint32_t, std::vector<WordRange>> ranges_;  // by word; in order, and apart
};

}  // namespace gpuivfpq
