// Builds a RowBloom, and owns its words.
#pragma once

#include <algorithm>
#include <vector>

#include "engine/row_bloom.h"

namespace gpuivfpq {

class RowBloomBuilder {
 public:
  // A small set must stand out among millions of other rows, so each row gets several words if
  // `most_words` allows. With r rows to a word, about 36 / r bits for each pass the fewest others.
  RowBloomBuilder(uint64_t rows, size_t most_words)
      : words_(std::clamp<uint64_t>(4 * rows, std::min<size_t>(256, most_words), most_words)),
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
  std::vector<uint64_t> words_;
  uint32_t bits_per_row_;
};

}  // namespace gpuivfpq
