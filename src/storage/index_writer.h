// Writes a new index, in bounded memory. Nobody else can see the file yet, so its pages are
// logged once, at the end.
#pragma once

#include <span>
#include <vector>

#include "storage/format.h"
#include "storage/locked_page.h"

namespace gpuivfpq {

class IndexWriter {
 public:
  // An empty `shape` makes an untrained index. Rows wait in a buffer of `buffer_bytes`.
  IndexWriter(Relation index, ForkNumber fork, Metric metric, const Shape& shape, uint32_t words,
              size_t buffer_bytes);

  const Meta& meta() const { return page_.meta; }
  void add(uint32_t list, const Entry& row);

  // After this an IndexFile can read the lists.
  void finish_lists(uint32_t dimensions);
  void add_model(const Profile& profile, Quantizer& quantizer);
  void log();

 private:
  struct Waiting {
    uint32_t list;
    Entry row;
  };

  void flush();
  void write_list(uint32_t list, std::span<const Waiting> rows);
  BlockNumber write_blob(std::span<const std::byte> bytes);
  void write_meta();
  LockedPage extend();
  LockedPage reopen(BlockNumber block);

  Relation index_;
  ForkNumber fork_;
  BlockNumber used_pages_ = 0;
  BlockNumber added_pages_ = 0;     // to the file
  BlockNumber expected_pages_ = 0;  // that will have been used when the buffer is empty
  MetaPage page_{};
  std::vector<ListEntry> entries_;
  std::vector<Waiting> waiting_;
  // These never outgrow their reserves: waiting_ points into them.
  std::vector<uint8_t> codes_;
  std::vector<Word> words_;
};

}  // namespace gpuivfpq
