// Writes a generation of an index, in bounded memory. The caller makes its metapage take effect.
#pragma once

#include <span>
#include <vector>

#include "storage/page_sink.h"

namespace gpuivfpq {

// The metapage of a new index, as far as it does not depend on the rows.
Meta first_generation(Metric metric, uint32_t words);

class IndexWriter {
 public:
  // It keeps the identity and generation of `base`. An empty `shape` makes an untrained index. Rows
  // wait in a buffer of `buffer_bytes`.
  IndexWriter(PageSink& pages, const Meta& base, const Shape& shape, size_t buffer_bytes);

  const MetaPage& page() const { return page_; }
  const Meta& meta() const { return page_.meta; }
  void add(uint32_t list, const Entry& row);

  // After this an IndexFile can read the lists.
  void finish_lists(uint32_t dimensions);
  void add_model(const Profile& profile, Quantizer& quantizer);

 private:
  struct Waiting {
    uint32_t list;
    Entry row;
  };

  void flush();
  void write_list(uint32_t list, std::span<const Waiting> rows);
  BlockNumber write_blob(std::span<const std::byte> bytes);

  PageSink& pages_;
  MetaPage page_{};
  std::vector<ListEntry> entries_;
  std::vector<Waiting> waiting_;
  // These never outgrow their reserves: waiting_ points into them.
  std::vector<uint8_t> codes_;
  std::vector<Word> words_;
};

}  // namespace gpuivfpq
