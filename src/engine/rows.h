// A run of encoded rows as it lies in a data page. The same bytes travel to the worker and the
// card.
#pragma once

#include <cstddef>
#include <cstdint>
#include <cstring>

#include "engine/filter.h"
#include "engine/quantizer.h"

namespace gpuivfpq {

// One encoded row. It points to its codes and its filter words, and holds the rest by value.
struct Entry {
  RowId id = kNoRow;
  float term = 0;           // |r|² + 2 c·r, for centroid c and decoded residual r
  float error = 0;          // upper bound on the distance from the row to c + r
  float original_norm = 0;  // of the unprepared vector; stored for inner product only
  const uint8_t* codes = nullptr;
  size_t stride = 1;  // bytes from one code to the next
  const Word* words = nullptr;
  size_t word_stride = 1;

  GPUIVFPQ_SHARED uint8_t code(size_t i) const { return codes[i * stride]; }
  GPUIVFPQ_SHARED Word word(size_t i) const { return words[i * word_stride]; }
  bool passes(const Filter& filter) const { return filter.passes(id, words, word_stride); }
};

// A run consists of arrays of `capacity` items each: one for each filter word, then terms, errors,
// original_norms, ids and codes. Rows without codes have only words and ids. 8-bit codes lie row by
// row. 4-bit codes lie as [byte][capacity], so that the CPU looks up many rows at once, and are
// followed by kOverrun spare bytes, since it reads past the last row.
class RowLayout {
 public:
  static constexpr size_t kOverrun = 32;

  RowLayout() = default;
  RowLayout(size_t bytes, const Shape& shape, bool original_norms, uint32_t words)
      : code_bytes_(shape.code_bytes()),
        floats_(code_bytes_ == 0 ? 0 : 2 + uint32_t{original_norms}),
        words_(words),
        by_column_(shape.bits == 4) {
    capacity_ = static_cast<uint32_t>((bytes - spare_bytes()) / row_bytes());
  }

  GPUIVFPQ_SHARED uint32_t capacity() const { return capacity_; }
  GPUIVFPQ_SHARED uint32_t words() const { return words_; }
  size_t row_bytes() const {
    return words_ * sizeof(Word) + floats_ * sizeof(float) + kIdBytes + code_bytes_;
  }
  size_t bytes() const { return capacity_ * row_bytes() + spare_bytes(); }

  GPUIVFPQ_SHARED RowId id(const std::byte* run, uint32_t slot) const {
    // Copying six bytes into one word would stall the read of that word.
    uint32_t low = 0;
    uint16_t high = 0;
    memcpy(&low, run + id_offset(slot), sizeof low);
    memcpy(&high, run + id_offset(slot) + sizeof low, sizeof high);
    return RowId{high} << 32 | low;
  }

  GPUIVFPQ_SHARED Entry read(const std::byte* run, uint32_t slot) const {
    const auto* floats = reinterpret_cast<const float*>(run + float_offset()) + slot;
    return {id(run, slot),
            floats_ > 0 ? floats[0] : 0,
            floats_ > 1 ? floats[capacity_] : 0,
            floats_ > 2 ? floats[size_t{2} * capacity_] : 0,
            reinterpret_cast<const uint8_t*>(run + code_offset(slot)),
            code_stride(),
            reinterpret_cast<const Word*>(run) + slot,
            capacity_};
  }

  void set_id(std::byte* run, uint32_t slot, RowId id) const {
    memcpy(run + id_offset(slot), &id, kIdBytes);
  }

  void write(std::byte* run, uint32_t slot, const Entry& entry) const {
    set_id(run, slot, entry.id);
    auto* words = reinterpret_cast<Word*>(run) + slot;
    for (size_t i = 0; i < words_; ++i) words[i * capacity_] = entry.word(i);
    if (code_bytes_ == 0) return;
    auto* floats = reinterpret_cast<float*>(run + float_offset()) + slot;
    floats[0] = entry.term;
    floats[capacity_] = entry.error;
    if (floats_ > 2) floats[size_t{2} * capacity_] = entry.original_norm;
    std::byte* codes = run + code_offset(slot);
    if (code_stride() == 1 && entry.stride == 1) {
      memcpy(codes, entry.codes, code_bytes_);
      return;
    }
    for (size_t i = 0; i < code_bytes_; ++i) codes[i * code_stride()] = std::byte{entry.code(i)};
  }

 private:
  static constexpr size_t kIdBytes = 6;
  static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "ids are stored as their low bytes");

  GPUIVFPQ_SHARED size_t float_offset() const { return size_t{capacity_} * words_ * sizeof(Word); }
  GPUIVFPQ_SHARED size_t id_offset(uint32_t slot) const {
    return float_offset() + size_t{capacity_} * floats_ * sizeof(float) + slot * kIdBytes;
  }
  GPUIVFPQ_SHARED size_t code_offset(uint32_t slot) const {
    return id_offset(capacity_) + size_t{slot} * (by_column_ ? 1 : code_bytes_);
  }
  GPUIVFPQ_SHARED size_t code_stride() const { return by_column_ ? capacity_ : 1; }
  size_t spare_bytes() const { return by_column_ ? kOverrun : 0; }

  uint32_t capacity_ = 0;
  uint32_t code_bytes_ = 0;
  uint32_t floats_ = 0;
  uint32_t words_ = 0;
  bool by_column_ = false;
};

// The first `count` slots of a run, which are rows `first` and up of their list.
struct RowRun {
  RowLayout layout;
  const std::byte* bytes = nullptr;
  uint32_t first = 0;
  uint32_t count = 0;

  GPUIVFPQ_SHARED Entry operator[](uint32_t slot) const { return layout.read(bytes, slot); }
  bool passes(uint32_t slot, const Filter& filter) const {
    return filter.passes(layout.id(bytes, slot), reinterpret_cast<const Word*>(bytes) + slot,
                         layout.capacity());
  }
};

}  // namespace gpuivfpq
