#include "storage/stripe_cursor.h"

#include <algorithm>

namespace gpuivfpq {

StripeCursor::StripeCursor(const IndexFile& file, uint32_t stripe, Clock since, uint32_t first)
    : file_(file), since_(since), root_(file.read_root(stripe)), next_position_(first) {}

bool StripeCursor::next() {
  const Meta& meta = file_.meta();
  while (list_at(next_position_) < meta.all_lists()) {
    const EntryPlace place = meta.place_of(list_at(next_position_));
    if (!place.in_root() && root_.links().clocks[place.ordinal - 1] <= since_) {
      next_position_ = position_after_leaf(place.ordinal);
      continue;
    }
    position_ = next_position_++;
    entry_ = page(place.ordinal).entries[place.slot];
    if (entry_.version > since_) return true;
  }
  return false;
}

// The last leaf ends with the coded lists. Codeless ones may follow, whose entries are in the root.
uint32_t StripeCursor::position_after_leaf(uint32_t ordinal) const {
  const Meta& meta = file_.meta();
  const uint32_t coded_lists = divide_up(meta.shape.lists - root_.stripe, meta.stripes);
  return std::min(ordinal * DirectoryPage::kCapacity, coded_lists);
}

const DirectoryPage& StripeCursor::page(uint32_t ordinal) {
  if (ordinal == DirectoryPage::kRoot) return root_;
  if (!leaf_ || leaf_->ordinal != ordinal) leaf_ = file_.read_leaf(root_, ordinal);
  return *leaf_;
}

}  // namespace gpuivfpq
