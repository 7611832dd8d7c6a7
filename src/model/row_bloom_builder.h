// Builds a RowBloom, and owns its words.
#pragma once

#include <algorithm>
#include <cmath>
#include <vector>

#include "engine/row_bloom.h"

namespace gpuivfpq {

class RowBloomBuilder {
 public:
  // With r rows to a word, it is best to set about 36 / r bits for each.
  RowBloomBuilder(uint64_t rows, uint64_t other_rows, size_t most_words)
      : words_(std::min(words_for(rows, other_rows), most_words)),
        bits_per_row_(std::clamp<uint64_t>(36 * words_.size() / (rows + words_.size()), 1,
                                           RowBloom::kMaxBitsPerRow)) {}

  void add(RowId id) {
    const RowBloom shape = bloom();
    const uint64_t hashed = RowBloom::hash(id);
    words_[shape.word_of(hashed)] |= shape.bits_of(hashed);
  }

  RowBloom bloom() const {
    return {words_.data(), static_cast<uint32_t>(words_.size()), bits_per_row_};
  }

 private:
  // With r rows to a word, about r³ in 8,000 other rows pass. Those should be a twentieth of the
  // set.
  static size_t words_for(uint64_t rows, uint64_t other_rows) {
    const double share = static_cast<double>(rows + 1) / static_cast<double>(other_rows + 1);
    const double rows_per_word = std::cbrt(8000.0 / 20 * std::min(share, 0.1));
    return 64 + static_cast<size_t>(static_cast<double>(rows) / rows_per_word);
  }

  std::vector<uint64_t> words_;
  uint32_t bits_per_row_;
};

}  // namespace gpuivfpq
