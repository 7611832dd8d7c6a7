// The nearest rows that a scan of the table has met so far, as a heap in the caller's memory.
#pragma once

#include <algorithm>
#include <cmath>
#include <span>

#include "engine/rows.h"

namespace gpuivfpq {

class NearestRows {
 public:
  struct Row {
    double key;  // rises with the distance
    RowId id;
  };

  // The first `size` places hold the heap.
  NearestRows(std::span<Row> places, uint32_t& size) : places_(places), size_(&size) {}

  std::span<const Row> rows() const { return places_.first(*size_); }
  // Only a row with a lower key than this is kept.
  double limit() const { return *size_ < places_.size() ? INFINITY : places_.front().key; }

  void offer(const Row& row) {
    if (!(row.key < limit())) return;
    if (*size_ == places_.size()) std::ranges::pop_heap(places_.first((*size_)--), {}, &Row::key);
    places_[(*size_)++] = row;
    std::ranges::push_heap(places_.first(*size_), {}, &Row::key);
  }

 private:
  std::span<Row> places_;
  uint32_t* size_;
};

}  // namespace gpuivfpq
