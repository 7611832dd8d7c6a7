// The layout of index pages, format version 1. Each struct fills a page's contents, after the
// standard header. docs/design.md, "Pages", gives the invariants.
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <span>

#include "cache/protocol.h"
#include "engine/rows.h"
#include "model/calibration.h"
#include "postgres/crc.h"
#include "postgres/server.h"

namespace gpuivfpq {

inline constexpr uint32_t kFormatVersion = 1;
inline constexpr BlockNumber kMetaBlock = 0;
inline constexpr size_t kPageBytes = BLCKSZ - MAXALIGN(SizeOfPageHeaderData);
inline constexpr uint32_t kMaxStripes = 512;
inline constexpr Clock kBuildClock = 1;

static_assert(BLCKSZ >= 8192, "a page must hold the longest codes");

enum class PageKind : uint32_t {
  kMeta = 0x4D515047,  // "GPQM"
  kDirectory = 0x44515047,
  kData = 0x52515047,
  kBlob = 0x42515047,
};

// Opens every page but the metapage. A generation is one training, with all of its pages.
struct PageTag {
  PageKind kind;
  uint32_t generation;
};

struct Meta {
  PageKind kind;
  uint32_t format_version;
  uint64_t nonce;  // drawn by each build
  uint32_t generation;
  Metric metric;
  uint32_t dimensions;  // 0 until the first row, if the column's type does not say
  Shape shape;          // no lists while untrained
  uint32_t stripes;
  BlockNumber profile;    // a blob: ProfileHead, then the centre
  BlockNumber quantizer;  // a blob: Quantizer::bytes()
  uint32_t words;         // filter words of a row
  uint32_t newest;        // the last generation that was begun, which may have been given up
  uint64_t trained_rows;  // that were coded and calibrated
  float trained_imbalance;
  uint32_t unfinished;    // 1 from the start of a training to its end, which a crash may prevent
  uint64_t carried_rows;  // that were added before the generation took effect
  // Zero. For the widths of further arrays in data pages.
  std::array<uint32_t, 7> reserved;
  uint32_t checksum;  // of all of the above, and of the directory's block numbers

  bool trained() const { return shape.lists > 0; }
  // The coded lists are followed by one for each other RowKind.
  uint32_t all_lists() const { return shape.lists + kPlainLists; }
  uint32_t plain_list(RowKind row_kind) const {
    return shape.lists + static_cast<uint32_t>(row_kind);
  }
  RowLayout layout(uint32_t list) const;
  // Whether a page is left from an earlier generation, and may be used again.
  bool has_retired(const PageTag& tag) const {
    return tag.generation >= 1 && tag.generation != generation && tag.generation < newest;
  }
};
static_assert(sizeof(Meta) == 128);

struct MetaPage {
  Meta meta;
  std::array<BlockNumber, kMaxStripes> directory;  // of each stripe

  uint32_t checksum() const {
    const auto bytes = std::as_bytes(std::span(this, 1));
    const size_t stripes = std::min(meta.stripes, kMaxStripes);
    return pg::crc(bytes.first(offsetof(Meta, checksum))) ^
           pg::crc(bytes.subspan(sizeof meta, stripes * sizeof(BlockNumber)));
  }
};

struct ListEntry {
  Clock version = kBuildClock;        // of the last change
  Clock other_version = kBuildClock;  // of the last change to any page but `changed`
  uint64_t rows = 0;
  BlockNumber last = InvalidBlockNumber;  // pages link backwards from here
  BlockNumber free = InvalidBlockNumber;  // first of the pages that have a free slot
  BlockNumber changed = InvalidBlockNumber;
  uint32_t pages = 0;
};
static_assert(sizeof(ListEntry) == 40);

// List l is entry l / stripes of stripe l % stripes.
struct DirectoryPage {
  static constexpr PageKind kKind = PageKind::kDirectory;
  static constexpr uint32_t kCapacity = (kPageBytes - 40) / sizeof(ListEntry);

  PageTag tag;
  uint32_t stripe;
  uint32_t reserved;
  Clock clock;
  uint64_t coded_rows;
  uint64_t coded_pages;
  std::array<ListEntry, kCapacity> entries;
};
static_assert(offsetof(DirectoryPage, entries) == 40);
static_assert(DirectoryPage::kCapacity * kMaxStripes >= kMaxLists + kPlainLists);

struct DataPage {
  static constexpr PageKind kKind = PageKind::kData;
  static constexpr size_t kBytes = kPageBytes - 40;

  PageTag tag;
  uint32_t list;
  uint32_t ordinal;  // within the list
  Clock version;
  BlockNumber previous;
  BlockNumber next_free;
  uint32_t used;                       // slots that have ever been filled
  uint32_t live;                       // slots that hold a row now
  std::array<std::byte, kBytes> rows;  // a RowLayout

  uint32_t count_live(const RowLayout& layout) const {
    uint32_t count = 0;
    for (uint32_t slot = 0; slot < used; ++slot) count += layout.id(rows.data(), slot) != kNoRow;
    return count;
  }
  RowRun run(const RowLayout& layout) const {
    return {layout, rows.data(), ordinal * layout.capacity(), used};
  }
};
static_assert(sizeof(DataPage) == kPageBytes);
static_assert(offsetof(DataPage, rows) % sizeof(Word) == 0);

struct BlobPage {
  static constexpr PageKind kKind = PageKind::kBlob;
  static constexpr size_t kBytes = kPageBytes - 20;

  PageTag tag;
  BlockNumber next;
  uint32_t size;
  uint32_t checksum;
  std::array<std::byte, kBytes> bytes;

  // For a page that has so many bytes of its blob before it.
  uint32_t checksum_at(size_t offset) const {
    return pg::crc(std::span(bytes).first(size)) ^ static_cast<uint32_t>(offset);
  }
};
static_assert(sizeof(BlobPage) == kPageBytes);

struct ProfileHead {
  Calibration calibration;
  float scale;
};
static_assert(sizeof(ProfileHead) == 192);

inline RowLayout Meta::layout(uint32_t list) const {
  return {DataPage::kBytes, list < shape.lists ? shape : Shape(), metric == Metric::kInnerProduct,
          words};
}

template <class Contents>
Contents& contents_of(Page page) {
  return *reinterpret_cast<Contents*>(PageGetContents(page));
}

// A page's pd_lower. Generic WAL keeps nothing beyond it.
template <class Contents>
inline constexpr size_t kEndOf = BLCKSZ - kPageBytes + sizeof(Contents);

// Zeroes the page.
template <class Contents>
Contents& initialize(Page page) {
  static_assert(sizeof(Contents) <= kPageBytes);
  PageInit(page, BLCKSZ, 0);
  reinterpret_cast<PageHeader>(page)->pd_lower = kEndOf<Contents>;
  return contents_of<Contents>(page);
}

// Makes `page` the new last page of a list, with room.
inline DataPage& start_data_page(Page page, BlockNumber block, uint32_t generation, uint32_t list,
                                 ListEntry& entry) {
  auto& data = initialize<DataPage>(page);
  data.tag = {PageKind::kData, generation};
  data.list = list;
  data.ordinal = entry.pages++;
  data.version = kBuildClock;
  data.previous = entry.last;
  data.next_free = InvalidBlockNumber;
  entry.last = entry.free = block;
  return data;
}

// Puts a row in the first page of a list's free chain, and unlinks the page if that fills it.
inline void add_row(DataPage& data, ListEntry& entry, const RowLayout& layout, const Entry& row) {
  uint32_t slot = data.live == data.used ? data.used++ : 0;
  while (slot + 1 < data.used && layout.id(data.rows.data(), slot) != kNoRow) ++slot;
  layout.write(data.rows.data(), slot, row);
  ++entry.rows;
  if (++data.live == layout.capacity()) entry.free = data.next_free;
}

}  // namespace gpuivfpq
