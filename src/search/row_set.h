// A set of table rows, at little more than a bit each where they lie close together.
#pragma once

#include <unordered_map>

#include "engine/rows.h"

namespace gpuivfpq {

class RowSet {
 public:
  void add(RowId id) { bits_[id / 64] |= uint64_t{1} << id % 64; }
  void clear() { bits_ = decltype(bits_)(); }

  bool contains(RowId id) const {
    const auto found = bits_.find(id / 64);
    return found != bits_.end() && (found->second >> id % 64 & 1) != 0;
  }

 private:
  std::unordered_map<RowId, uint64_t> bits_;
};

}  // namespace gpuivfpq
