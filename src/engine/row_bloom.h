// A Bloom filter of table rows, by which an engine searches only the rows that some other index or
// a join has chosen. All bits of a row lie in one word, so a test is one read.
#pragma once

#include <cstdint>

#include "engine/quantizer.h"

namespace gpuivfpq {

// A table row's address in 48 bits.
using RowId = uint64_t;
// Marks a slot that VACUUM has freed. The slot keeps its codes, but no engine reports it.
inline constexpr RowId kNoRow = 0;

struct RowBloom {
  static constexpr uint32_t kMaxBitsPerRow = 6;

  const uint64_t* words = nullptr;
  uint32_t size = 0;  // in words; 0 stands for every row
  uint32_t bits_per_row = 0;

  GPUIVFPQ_SHARED static uint64_t hash(RowId id) {
    id *= 0x9E3779B97F4A7C15;
    return (id ^ id >> 32) * 0xD6E8FEB86659FD93;
  }
  GPUIVFPQ_SHARED uint32_t word_of(uint64_t hashed) const { return (hashed >> 32) * size >> 32; }
  GPUIVFPQ_SHARED uint64_t bits_of(uint64_t hashed) const {
    uint64_t places = hash(hashed);
    uint64_t bits = 0;
    for (uint32_t i = 0; i < bits_per_row; ++i, places <<= 6) bits |= uint64_t{1} << (places >> 58);
    return bits;
  }

  GPUIVFPQ_SHARED bool may_contain(RowId id) const {
    if (size == 0) return true;
    const uint64_t hashed = hash(id);
    const uint64_t word = words[word_of(hashed)];
    return (bits_of(hashed) & ~word) == 0;
  }
};

}  // namespace gpuivfpq
