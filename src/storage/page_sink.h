// The destinations to which an IndexWriter can write the pages of a generation.
#pragma once

#include <functional>

#include "storage/locked_page.h"
#include "storage/meta.h"

namespace gpuivfpq {

class PageSink {
 public:
  using Edit = std::function<void(Page, BlockNumber)>;

  explicit PageSink(Relation index) : index_(index) {}
  virtual ~PageSink() = default;

  Relation index() const { return index_; }
  // Returns whether this is a LiveFile.
  virtual bool is_live() const = 0;
  // Announces how many pages are about to be added, so that the file can be extended in bulk.
  virtual void expect(BlockNumber /*pages*/) {}
  // Adds a page, which `edit` must initialize.
  virtual BlockNumber add(const Edit& edit) = 0;
  virtual void change(BlockNumber block, const Edit& edit) = 0;

 private:
  Relation index_;
};

// Writes a file that only its builders can see. Each of them has an instance, and one of them calls
// start() and finish(). The pages are WAL-logged once, by finish().
class NewFile final : public PageSink {
 public:
  NewFile(Relation index, ForkNumber fork) : PageSink(index), fork_(fork) {}

  // Adds the metapage's block.
  void start();
  bool is_live() const override { return false; }
  void expect(BlockNumber pages) override { expected_ = pages; }
  BlockNumber add(const Edit& edit) override;
  void change(BlockNumber block, const Edit& edit) override;
  void finish(const MetaPage& meta);

 private:
  ForkNumber fork_;
  BlockNumber expected_ = 0;  // announced pages that have yet to be added
  // The file has been extended by this many blocks from `next_` on, which are still unused.
  BlockNumber unused_ = 0;
  BlockNumber next_ = 0;
};

// Writes to an index that is in use. It reuses retired pages, and WAL-logs each change at once.
class LiveFile final : public PageSink {
 public:
  using PageSink::PageSink;

  bool is_live() const override { return true; }
  BlockNumber add(const Edit& edit) override;
  void change(BlockNumber block, const Edit& edit) override;
};

}  // namespace gpuivfpq
