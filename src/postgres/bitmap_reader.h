// Reads a TIDBitmap page by page, in the same way on every version of PostgreSQL.
//
// It raises PostgreSQL errors directly, and holds only palloc'd memory.
#pragma once

#include <array>
#include <span>

#include "postgres/server.h"

extern "C" {
#include <nodes/tidbitmap.h>
}

namespace gpuivfpq::pg {

class BitmapReader {
 public:
#if PG_VERSION_NUM >= 180000
  void begin(TIDBitmap* bitmap) { iterator_ = tbm_begin_private_iterate(bitmap); }
  void end() { tbm_end_private_iterate(iterator_); }
  bool next() {
    if (!tbm_private_iterate(iterator_, &page_)) return false;
    count_ = page_.lossy ? 0 : tbm_extract_page_tuple(&page_, offsets_.data(), offsets_.size());
    return true;
  }

  BlockNumber block() const { return page_.blockno; }
  // A lossy page stands for all of its rows, and has no offsets.
  bool lossy() const { return page_.lossy; }
  std::span<const OffsetNumber> offsets() const { return {offsets_.data(), count_}; }

 private:
  TBMPrivateIterator* iterator_ = nullptr;
  TBMIterateResult page_{};
  std::array<OffsetNumber, TBM_MAX_TUPLES_PER_PAGE> offsets_{};
  size_t count_ = 0;
#else
  void begin(TIDBitmap* bitmap) { iterator_ = tbm_begin_iterate(bitmap); }
  void end() { tbm_end_iterate(iterator_); }
  bool next() { return (page_ = tbm_iterate(iterator_)) != nullptr; }

  BlockNumber block() const { return page_->blockno; }
  bool lossy() const { return page_->ntuples < 0; }
  std::span<const OffsetNumber> offsets() const {
    return {page_->offsets, static_cast<size_t>(lossy() ? 0 : page_->ntuples)};
  }

 private:
  TBMIterator* iterator_ = nullptr;
  const TBMIterateResult* page_ = nullptr;
#endif
};

}  // namespace gpuivfpq::pg
