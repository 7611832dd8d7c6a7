// Appends rows to the data pages of a generation that is being built. Several processes may each
// have one, for different lists.
#pragma once

#include <span>
#include <vector>

#include "storage/page_sink.h"

namespace gpuivfpq {

class ListWriter {
 public:
  // `entries` has one entry for each list, and gets those of the lists that are written. Up to
  // `buffer_bytes` of rows are buffered, so that a list's last page is visited less often.
  ListWriter(PageSink& pages, const Meta& meta, std::span<ListEntry> entries, size_t buffer_bytes);

  void add(uint32_t list, const Entry& row);
  void flush();

 private:
  struct BufferedRow {
    uint32_t list;
    uint32_t number;  // the row's place in `codes_` and `words_`
    RowId id;
    float term;
    float error;
    float original_norm;
  };

  void write_list(std::span<const BufferedRow> rows);

  PageSink& pages_;
  Meta meta_;
  std::span<ListEntry> entries_;
  size_t capacity_;
  std::vector<BufferedRow> buffer_;
  std::vector<uint8_t> codes_;  // [row][code_bytes]
  std::vector<Word> words_;     // [row][filter word]
};

}  // namespace gpuivfpq
