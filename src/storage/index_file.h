// Reads an index's pages, and checks each one that it reads.
#pragma once

#include <array>
#include <functional>
#include <numeric>
#include <span>
#include <stdexcept>
#include <vector>

#include "storage/known_blocks.h"
#include "storage/locked_page.h"
#include "storage/meta.h"

namespace gpuivfpq {

// The directory's clocks and totals. Stripes are read one at a time, so this is not a snapshot.
struct DirectorySummary {
  std::vector<Clock> clocks;
  uint64_t coded_rows = 0;
  uint64_t coded_pages = 0;
  std::array<ListEntry, kCodelessLists> codeless;

  // Returns the number of changes since the generation's lists were written.
  uint64_t changes() const {
    return std::accumulate(clocks.begin(), clocks.end(), Clock{0}) - clocks.size() * kBuildClock;
  }
  const ListEntry& uncoded() const { return codeless[static_cast<size_t>(RowKind::kUncoded)]; }
  // Leaves out NULLs, and zero vectors under cosine.
  uint64_t rows_with_distance() const { return coded_rows + uncoded().rows; }
  uint64_t rows() const {
    return coded_rows + codeless[0].rows + codeless[1].rows + codeless[2].rows;
  }
};

using PageVisitor = std::function<void(const DataPage&)>;

// Thrown when a training has replaced the generation being read. The reader must start again.
struct GenerationReplaced : std::runtime_error {
  GenerationReplaced()
      : std::runtime_error("the index was trained again while it was being read") {}
};

// Calls `function` until it ends without throwing GenerationReplaced. It must reopen the index.
template <class Function>
auto retry_if_replaced(Function function) {
  while (true) {
    try {
      return function();
    } catch (const GenerationReplaced&) {
      pg::poll();
    }
  }
}

// Any read may throw GenerationReplaced, unless the caller holds a lock that keeps out a training.
class IndexFile {
 public:
  // Reads the metapage.
  explicit IndexFile(Relation index);
  // Opens a generation that is still being written, whose metapage is not yet on disk.
  IndexFile(Relation index, const MetaPage& page);

  Relation relation() const { return index_; }
  const char* name() const { return RelationGetRelationName(index_); }
  const Meta& meta() const { return meta_; }
  IndexKey key() const;
  // Throws GenerationReplaced if this generation is no longer the current one.
  void require_current() const;
  // Reports damage unless each row has `words` filter words, the number that the catalog implies.
  void require_words(uint32_t words) const;

  // Reads the root of each stripe, and no other page.
  DirectorySummary summarize() const;
  BlockNumber root_block(uint32_t stripe) const { return roots_[stripe]; }
  DirectoryPage read_root(uint32_t stripe) const;
  DirectoryPage read_leaf(const DirectoryPage& root, uint32_t ordinal) const;
  // Reads one page, and before it the stripe's root if the blocks of its leaves are not yet known.
  ListEntry read_entry(uint32_t list) const;
  // The visitor runs under the page's lock.
  void read_page(uint32_t list, BlockNumber block, const PageVisitor& visit) const;
  void read_list(uint32_t list, const PageVisitor& visit) const;
  // Returns the memory to prefetch for a data page that will soon be read. It may be empty.
  std::span<const std::byte> probable_page(BlockNumber block) const;

  Profile read_profile() const;
  // Returns the rows that the training put in each coded list, or nothing if it left no record.
  std::vector<uint32_t> read_trained_lists() const;
  // Passes the quantizer's bytes to `visit` in pieces, with no lock held, until it returns false.
  void read_quantizer(const std::function<bool(std::span<const std::byte>)>& visit) const;

  // A writer locks the root first, then the data page, and the leaf last.
  LockedPage lock_root(uint32_t stripe, int mode) const;
  LockedPage lock_leaf(const DirectoryPage& root, uint32_t ordinal, int mode) const;
  LockedPage lock_data(uint32_t list, BlockNumber block, int mode) const;
  const DataPage& check_data(const LockedPage& page) const;

  [[noreturn]] void corrupt(BlockNumber block, const char* problem) const;

 private:
  void load(const Meta& meta, std::span<const BlockNumber> directory);
  void check_meta() const;
  void check_header(const LockedPage& page, size_t end) const;
  template <class Contents>
  const Contents& check_tag(const LockedPage& page) const;
  void check_block(BlockNumber block) const;
  LockedPage lock(BlockNumber block, int mode) const;
  void check_link(BlockNumber block) const;
  LockedPage lock_directory(BlockNumber block, uint32_t stripe, uint32_t ordinal, int mode) const;
  void remember_leaves(const DirectoryPage& root) const;
  BlockNumber leaf_block(const EntryPlace& place) const;
  void read_blob(BlockNumber block, size_t size,
                 const std::function<bool(std::span<const std::byte>)>& visit) const;

  Relation index_;
  mutable KnownBlocks blocks_;
  Meta meta_{};
  std::vector<BlockNumber> roots_;
  // [stripes][leaves], filled in as roots are read. kMetaBlock stands for a block not yet known.
  mutable std::vector<BlockNumber> leaves_;
};

// Steps through the pages that a list had when its entry was read. It holds no pin between steps.
class ListCursor {
 public:
  ListCursor(uint32_t list, const ListEntry& entry)
      : list_(list), block_(entry.last), remaining_(entry.pages) {}

  bool done() const { return remaining_ == 0; }
  // Returns the block that the next step will read.
  BlockNumber block() const { return block_; }
  void step(const IndexFile& file, const PageVisitor& visit);

 private:
  uint32_t list_;
  BlockNumber block_;
  uint32_t remaining_;
};

// Like ListCursor, but visits only the pages that have changed since a given clock. The list itself
// must have changed since then.
class ChangeCursor {
 public:
  ChangeCursor(uint32_t list, const ListEntry& entry, Clock since)
      : list_(list), entry_(entry), since_(since), walk_(list, entry) {}

  bool done() const { return only_one_changed() ? stepped_ : walk_.done(); }
  // Reads one page.
  void step(const IndexFile& file, const PageVisitor& visit);

 private:
  bool only_one_changed() const { return entry_.other_version <= since_; }

  uint32_t list_;
  ListEntry entry_;
  Clock since_;
  ListCursor walk_;
  bool stepped_ = false;
};

}  // namespace gpuivfpq
