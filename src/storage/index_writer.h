// Writes a generation of an index in bounded memory. The caller must write the metapage.
#pragma once

#include <optional>
#include <span>
#include <vector>

#include "storage/list_writer.h"

namespace gpuivfpq {

// Returns the fields of a new index's metapage that do not depend on its rows.
Meta first_generation(Metric metric, uint32_t words);

class IndexWriter {
 public:
  // The new metapage takes its nonce and generation from `base`. An empty `shape` makes an
  // untrained index. Up to `buffer_bytes` of rows are buffered, so as to write them by list.
  IndexWriter(PageSink& pages, const Meta& base, const Shape& shape, size_t buffer_bytes);

  const MetaPage& page() const { return page_; }
  const Meta& meta() const { return page_.meta; }
  void add(uint32_t list, const Entry& row) { lists_->add(list, row); }
  // Takes lists that other processes have written, in place of any add().
  void adopt_lists(std::span<const ListEntry> entries);

  // Writes the buffered rows and the directory. After this, an IndexFile can read the lists.
  void finish_lists(uint32_t dimensions);
  void add_model(const Profile& profile, Quantizer& quantizer);

 private:
  BlockNumber write_blob(std::span<const std::byte> bytes);

  PageSink& pages_;
  MetaPage page_{};
  std::vector<ListEntry> entries_;
  std::optional<ListWriter> lists_;  // until finish_lists()
};

}  // namespace gpuivfpq
