// A set of table rows, at about one bit for each row of the stretches of the table that it touches.
#pragma once

#include <algorithm>
#include <bit>
#include <unordered_map>
#include <vector>

#include "engine/rows.h"

namespace gpuivfpq {

class RowSet {
  // A stretch is 64 blocks. Bit b of word o stands for the row at offset o of its block b.
  using Stretch = std::vector<uint64_t>;

 public:
  // Yields the rows in the table's order. The set must outlive it, and must not change.
  class Cursor {
   public:
    Cursor() = default;
    explicit Cursor(const RowSet& set) {
      for (const auto& [number, words] : set.stretches_) stretches_.emplace_back(number, &words);
      std::ranges::sort(stretches_, std::greater<>());
    }

    bool done() const { return rows_.empty() && stretches_.empty(); }
    // Returns the next row. The cursor must not be done.
    RowId next() {
      if (rows_.empty()) read_stretch();
      const RowId id = rows_.back();
      rows_.pop_back();
      return id;
    }

   private:
    void read_stretch() {
      const auto [number, words] = stretches_.back();
      stretches_.pop_back();
      uint64_t blocks = 0;
      for (const uint64_t word : *words) blocks |= word;
      while (blocks != 0) {
        const auto block = static_cast<uint32_t>(63 - std::countl_zero(blocks));
        blocks ^= uint64_t{1} << block;
        for (size_t offset = words->size(); offset-- > 0;) {
          if (((*words)[offset] >> block & 1) != 0)
            rows_.push_back(RowId{number << 6 | block} << 16 | offset);
        }
      }
    }

    // In both, the next item is at the back.
    std::vector<std::pair<uint32_t, const Stretch*>> stretches_;
    std::vector<RowId> rows_;
  };

  uint64_t size() const { return size_; }
  bool empty() const { return size_ == 0; }
  void clear() { *this = {}; }

  void add(RowId id) {
    Stretch& words = stretches_[stretch_of(id)];
    if (offset_of(id) >= words.size()) words.resize(offset_of(id) + 8);
    size_ += (words[offset_of(id)] & bit_of(id)) == 0;
    words[offset_of(id)] |= bit_of(id);
  }

  bool contains(RowId id) const {
    const auto found = stretches_.find(stretch_of(id));
    return found != stretches_.end() && offset_of(id) < found->second.size() &&
           (found->second[offset_of(id)] & bit_of(id)) != 0;
  }

  // Keeps only the rows that the other set has too.
  void intersect(const RowSet& other) {
    RowSet both;
    for_each([&](RowId id) {
      if (other.contains(id)) both.add(id);
    });
    *this = std::move(both);
  }

  // Returns the number of blocks that hold a row of the set.
  uint64_t blocks() const {
    uint64_t count = 0;
    for (const auto& [number, words] : stretches_) {
      uint64_t blocks = 0;
      for (const uint64_t word : words) blocks |= word;
      count += std::popcount(blocks);
    }
    return count;
  }

  // Visits the rows in no particular order, faster than a Cursor.
  template <class Visit>
  void for_each(Visit visit) const {
    for (const auto& [number, words] : stretches_) {
      for (size_t offset = 0; offset < words.size(); ++offset) {
        for (uint64_t word = words[offset]; word != 0; word &= word - 1)
          visit(RowId{number << 6 | std::countr_zero(word)} << 16 | offset);
      }
    }
  }

 private:
  static uint32_t stretch_of(RowId id) { return id >> 22; }
  static size_t offset_of(RowId id) { return id & 0xFFFF; }
  static uint64_t bit_of(RowId id) { return uint64_t{1} << (id >> 16 & 63); }

  std::unordered_map<uint32_t, Stretch> stretches_;
  uint64_t size_ = 0;
};

}  // namespace gpuivfpq
