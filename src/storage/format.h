// The layout of index pages. Each page struct fills a page's contents, after the standard header.
// docs/design.md, "Pages", gives the invariants.
//
// These structs describe format version 2, and also version 1, in which every field that version 2
// added is zero, or absent from the end of a blob.
//
// These structs exist only to describe bytes on disk, so the engine's structs can change without
// changing the format. storage/meta.h converts between the two. The arrays of rows in a data page
// (RowLayout) and of floats in the quantizer's blob reach the engines unconverted.
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <span>

#include "cache/protocol.h"
#include "engine/rows.h"
#include "model/space.h"
#include "postgres/crc.h"
#include "postgres/server.h"

namespace gpuivfpq {

inline constexpr uint32_t kOldestFormatVersion = 1;
inline constexpr uint32_t kFormatVersion = 2;  // the version of every new generation
inline constexpr uint32_t kFirstGeneration = 1;
inline constexpr BlockNumber kMetaBlock = 0;
inline constexpr size_t kPageBytes = BLCKSZ - MAXALIGN(SizeOfPageHeaderData);
inline constexpr uint32_t kMaxStripes = 512;
// The value that a build gives to every clock and version.
inline constexpr Clock kBuildClock = 1;

static_assert(BLCKSZ >= 8192, "a page must hold the longest codes");
static_assert(sizeof(Clock) == 8 && sizeof(Word) == 8);

enum class PageKind : uint32_t {
  kMeta = 0x4D515047,  // "GPQM"
  kDirectory = 0x44515047,
  kData = 0x52515047,
  kBlob = 0x42515047,
};

// Every page but the metapage starts with a tag. A generation is the set of pages that one training
// wrote, with those that inserts have added since.
struct PageTag {
  PageKind kind;
  uint32_t generation;
};
static_assert(sizeof(PageTag) == 8);

enum class StoredMetric : uint32_t { kEuclidean = 1, kInnerProduct = 2, kCosine = 3 };

struct StoredShape {
  uint32_t lists;
  uint32_t subvectors;
  uint32_t width;    // components of a subvector
  uint32_t bits;     // 4 or 8
  uint32_t refined;  // 0 or 1
  uint32_t rotated;  // 0 or 1
};
static_assert(sizeof(StoredShape) == 24);

// Meta, in storage/meta.h, explains the fields that it shares with this struct.
struct StoredMeta {
  PageKind kind;
  uint32_t format_version;
  uint64_t nonce;
  uint32_t generation;
  StoredMetric metric;
  uint32_t dimensions;
  StoredShape shape;
  uint32_t stripes;
  BlockNumber profile;
  BlockNumber quantizer;
  uint32_t words;
  uint32_t last_generation;
  uint64_t trained_rows;
  float trained_imbalance;
  uint32_t training_unfinished;
  uint64_t unused;  // version 1 has a value here, which nothing reads
  uint32_t leaves;  // this and the next three were added in version 2
  float trained_outliers;
  float trained_longest_list;
  BlockNumber trained_lists;
  std::array<uint32_t, 3> reserved;  // zero
  uint32_t checksum;                 // covers the fields above, and the directory's block numbers
};
static_assert(offsetof(StoredMeta, metric) == 20 && offsetof(StoredMeta, shape) == 28);
static_assert(offsetof(StoredMeta, stripes) == 52 && offsetof(StoredMeta, trained_rows) == 72);
static_assert(offsetof(StoredMeta, leaves) == 96 && sizeof(StoredMeta) == 128);

struct StoredMetaPage {
  StoredMeta meta;
  std::array<BlockNumber, kMaxStripes> directory;  // the root page of each stripe

  uint32_t checksum() const {
    const auto bytes = std::as_bytes(std::span(this, 1));
    const size_t stripes = std::min(meta.stripes, kMaxStripes);
    return pg::crc(bytes.first(offsetof(StoredMeta, checksum))) ^
           pg::crc(bytes.subspan(sizeof meta, stripes * sizeof(BlockNumber)));
  }
};
static_assert(sizeof(StoredMetaPage) == 2176);

// What the directory records about one list. A version is a value of the stripe's clock.
struct ListEntry {
  Clock version = kBuildClock;        // when the list last changed
  Clock other_version = kBuildClock;  // when any page other than `changed` last changed
  uint64_t rows = 0;
  BlockNumber last = InvalidBlockNumber;     // the list's pages link backwards from this one
  BlockNumber free = InvalidBlockNumber;     // the head of the chain of pages with a free slot
  BlockNumber changed = InvalidBlockNumber;  // the page that changed last
  uint32_t pages = 0;
};
static_assert(sizeof(ListEntry) == 40);

// How a stripe's root refers to its leaves. Element i is for the leaf whose ordinal is i + 1.
struct LeafLinks {
  static constexpr uint32_t kCapacity = 512;

  std::array<BlockNumber, kCapacity> blocks;  // these never change within a generation
  std::array<Clock, kCapacity> clocks;        // a copy of each leaf's clock
};
static_assert(sizeof(LeafLinks) == 6144);

// A stripe is a set of lists that share a clock. Its directory pages are one root, and any leaves.
// A root with no leaves holds the entries of all of the stripe's lists. A root with leaves holds
// only those of codeless lists, and then its LeafLinks. Meta::place_of() finds a list's entry.
struct DirectoryPage {
  static constexpr PageKind kKind = PageKind::kDirectory;
  static constexpr uint32_t kCapacity = (kPageBytes - 40) / sizeof(ListEntry);
  static constexpr uint32_t kRoot = 0;

  PageTag tag;
  uint32_t stripe;
  uint32_t ordinal;  // kRoot, or from 1 for the leaves; added in version 2
  // A root's clock advances with every change to one of the stripe's lists. A leaf's clock is the
  // value that the root's had when the leaf last changed.
  Clock clock;
  uint64_t coded_rows;  // in a root, this and the next are the stripe's totals; in a leaf, zero
  uint64_t coded_pages;
  std::array<ListEntry, kCapacity> entries;

  LeafLinks& links() { return *reinterpret_cast<LeafLinks*>(&entries[kCodelessLists]); }
  const LeafLinks& links() const {
    return *reinterpret_cast<const LeafLinks*>(&entries[kCodelessLists]);
  }
};
static_assert(offsetof(DirectoryPage, entries) == 40);
static_assert(kCodelessLists * sizeof(ListEntry) + sizeof(LeafLinks) <=
              sizeof(DirectoryPage::entries));

struct DataPage {
  static constexpr PageKind kKind = PageKind::kData;
  static constexpr size_t kBytes = kPageBytes - 40;

  PageTag tag;
  uint32_t list;
  uint32_t ordinal;  // the page's position in its list, from 0
  Clock version;     // the stripe's clock when the page last changed
  BlockNumber previous;
  BlockNumber next_free;
  uint16_t used;  // slots that have ever been filled
  // The inserts that have taken a freed slot, modulo 65,536. In version 1 it stays zero.
  uint16_t refills;
  uint32_t live;                       // slots that hold a row now
  std::array<std::byte, kBytes> rows;  // arranged as the list's RowLayout says

  uint32_t count_live(const RowLayout& layout) const {
    uint32_t count = 0;
    for (uint32_t slot = 0; slot < used; ++slot) count += layout.id(rows.data(), slot) != kNoRow;
    return count;
  }
  RowRun run(const RowLayout& layout) const {
    return {layout, rows.data(), ordinal * layout.capacity(), used};
  }
};
static_assert(sizeof(DataPage) == kPageBytes && DataPage::kBytes / 6 <= UINT16_MAX);
static_assert(offsetof(DataPage, rows) % sizeof(Word) == 0);

// A blob is a string of bytes that is stored in a chain of pages.
struct BlobPage {
  static constexpr PageKind kKind = PageKind::kBlob;
  static constexpr size_t kBytes = kPageBytes - 20;

  PageTag tag;
  BlockNumber next;
  uint32_t size;
  uint32_t checksum;
  std::array<std::byte, kBytes> bytes;

  // `offset` is the position of this page's bytes in the blob, so a misplaced page fails the check.
  uint32_t checksum_at(size_t offset) const {
    return pg::crc(std::span(bytes).first(size)) ^ static_cast<uint32_t>(offset);
  }
};
static_assert(sizeof(BlobPage) == kPageBytes);

// Calibration, in model/calibration.h, explains these fields.
struct StoredCalibration {
  // The points at which the curves were sampled. They are implied, not stored.
  static constexpr std::array kLosses = {0.5, 0.2, 0.1, 0.05, 0.02, 0.01, 0.005, 0.002, 0.001};
  static constexpr std::array kDepths = {10U, 100U};

  struct Curve {
    std::array<float, kLosses.size()> probes;
    std::array<float, kLosses.size()> margins;
    float median_rank;
    float unused;  // version 1 has a value here, which nothing reads
  };

  std::array<Curve, kDepths.size()> curves;
  float typical_neighbour;
  float typical_residual;
  float high_error;
  float usual_error;
  float largest_residual;
  float largest_codeword;
  float largest_centroid;
};
static_assert(sizeof(StoredCalibration::Curve) == 80 && sizeof(StoredCalibration) == 188);

// The profile's blob starts with this. The centre follows, as subvectors × width floats, and then
// from version 2 on a StoredReaches.
struct StoredProfileHeader {
  StoredCalibration calibration;
  float scale;
};
static_assert(sizeof(StoredProfileHeader) == 192);

struct StoredReaches {
  struct Reach {
    std::array<float, StoredCalibration::kLosses.size()> gaps;
    float median_ratio;
    float high_ratio;
  };

  std::array<Reach, StoredCalibration::kDepths.size()> curves;
  float neighbour_norm;
  float largest_norm;
};
static_assert(sizeof(StoredReaches) == 96);

template <class Contents>
Contents& contents_of(Page page) {
  return *reinterpret_cast<Contents*>(PageGetContents(page));
}

// The pd_lower of a page with these contents. Generic WAL preserves nothing beyond it.
template <class Contents>
inline constexpr size_t kEndOf = BLCKSZ - kPageBytes + sizeof(Contents);

// Gives the page a header, and contents that are all zero.
template <class Contents>
Contents& initialize(Page page) {
  static_assert(sizeof(Contents) <= kPageBytes);
  PageInit(page, BLCKSZ, 0);
  reinterpret_cast<PageHeader>(page)->pd_lower = kEndOf<Contents>;
  return contents_of<Contents>(page);
}

// Makes `page` the empty last page of a list whose free chain is empty, and the head of that chain.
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
