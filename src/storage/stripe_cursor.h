// Steps through the lists of one stripe that have changed since a given clock, in rising order. It
// reads the stripe's root, and only those leaves that have changed. It holds no page between steps.
#pragma once

#include <optional>

#include "storage/index_file.h"

namespace gpuivfpq {

class StripeCursor {
 public:
  // Reads the root. The stripe's lists before position `first` are left out, and a `since` of 0
  // leaves out no other.
  StripeCursor(const IndexFile& file, uint32_t stripe, Clock since = 0, uint32_t first = 0);

  // Returns the stripe's clock when the root was read. The cursor meets every list that changed up
  // to then. It may meet later changes too, but not all of them.
  Clock clock() const { return root_.clock; }

  // Moves to the next list, or returns false if there is none.
  bool next();
  uint32_t list() const { return list_at(position_); }
  // Returns the number of the stripe's lists that come before this one.
  uint32_t position() const { return position_; }
  const ListEntry& entry() const { return entry_; }

 private:
  uint32_t list_at(uint32_t position) const {
    return root_.stripe + position * file_.meta().stripes;
  }
  uint32_t position_after_leaf(uint32_t ordinal) const;
  const DirectoryPage& page(uint32_t ordinal);

  const IndexFile& file_;
  Clock since_;
  DirectoryPage root_;
  std::optional<DirectoryPage> leaf_;  // the leaf that was read last
  uint32_t position_ = 0;
  uint32_t next_position_;
  ListEntry entry_;
};

}  // namespace gpuivfpq
