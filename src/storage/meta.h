// The metapage and the profile as the rest of the code sees them, and their conversions to and from
// the stored forms in storage/format.h.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "model/calibration.h"
#include "storage/format.h"

namespace gpuivfpq {

// Where the directory keeps a list's entry.
struct EntryPlace {
  uint32_t stripe;
  uint32_t ordinal;  // of the directory page in its stripe
  uint32_t slot;     // the index into that page's entries

  bool in_root() const { return ordinal == DirectoryPage::kRoot; }
};

struct Meta {
  uint32_t format_version;
  uint64_t nonce;       // a random number that each build draws
  uint32_t generation;  // the generation that searches and inserts use
  Metric metric;
  uint32_t dimensions;  // 0 until the first row is added, if the column's type does not say
  Shape shape;          // has no lists while the index is untrained
  uint32_t stripes;
  uint32_t leaves;           // the number of leaf pages in each stripe, which may be 0
  BlockNumber profile;       // the first page of the blob that holds encode_profile()'s bytes
  BlockNumber quantizer;     // the first page of the blob that holds Quantizer::bytes()
  uint32_t words;            // the number of filter words in each row
  uint32_t last_generation;  // the last generation that was started; it may have been abandoned
  uint64_t trained_rows;     // the rows that the training coded and calibrated on
  float trained_imbalance;   // this and the next two are Health's figures for those rows
  float trained_outliers;
  float trained_longest_list;
  // The first page of the blob that holds each coded list's share of trained_rows, as a uint32_t.
  // It is kMetaBlock if there is no such blob.
  BlockNumber trained_lists;
  uint32_t training_unfinished;  // 1 while a training runs, and after one that was interrupted

  bool trained() const { return shape.lists > 0; }
  // The coded lists are followed by one list for each other RowKind.
  uint32_t all_lists() const { return shape.lists + kCodelessLists; }
  uint32_t codeless_list(RowKind row_kind) const {
    return shape.lists + static_cast<uint32_t>(row_kind);
  }
  // Returns the list for a vector while the index is untrained. The vector is empty for NULL.
  uint32_t untrained_list(std::span<const float> vector) const {
    if (vector.empty()) return codeless_list(RowKind::kNull);
    // A build that knows only version 1 takes an undefined row of an untrained index for damage.
    const bool undefined = format_version >= 2 && is_undefined(metric, vector);
    return codeless_list(undefined ? RowKind::kUndefined : RowKind::kUncoded);
  }
  // Returns whether DataPage::refills is kept. A primary that writes version 1 may not know of it.
  bool counts_refills() const { return format_version >= 2; }
  // List l is at position l / stripes of stripe l % stripes.
  EntryPlace place_of(uint32_t list) const {
    const uint32_t stripe = list % stripes;
    const uint32_t position = list / stripes;
    if (leaves == 0) return {stripe, DirectoryPage::kRoot, position};
    if (list >= shape.lists) return {stripe, DirectoryPage::kRoot, list - shape.lists};
    return {stripe, 1 + position / DirectoryPage::kCapacity, position % DirectoryPage::kCapacity};
  }
  RowLayout layout(uint32_t list) const {
    return {DataPage::kBytes, list < shape.lists ? shape : Shape(), metric == Metric::kInnerProduct,
            words};
  }
  // Whether a page is left over from a replaced or abandoned generation, and so may be reused.
  bool has_retired(const PageTag& tag) const {
    return tag.generation >= kFirstGeneration && tag.generation != generation &&
           tag.generation < last_generation;
  }
};

struct MetaPage {
  Meta meta;
  std::array<BlockNumber, kMaxStripes> directory;  // the root page of each stripe
};

// Validates nothing; IndexFile does that. An unknown metric becomes Metric{}, which is invalid.
Meta decode_meta(const StoredMeta& stored);
// Also sets the page's kind and checksum, and leaves its reserved words as they are.
void encode_meta(const MetaPage& page, StoredMetaPage& stored);

size_t stored_profile_bytes(const Meta& meta);
// `bytes` must have stored_profile_bytes(meta) elements.
Profile decode_profile(const Meta& meta, std::span<const std::byte> bytes);
std::vector<std::byte> encode_profile(const Profile& profile);

}  // namespace gpuivfpq
