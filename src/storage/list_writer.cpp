#include "storage/list_writer.h"

#include <algorithm>
#include <tuple>

namespace gpuivfpq {

ListWriter::ListWriter(PageSink& pages, const Meta& meta, std::span<ListEntry> entries,
                       size_t buffer_bytes)
    : pages_(pages),
      meta_(meta),
      entries_(entries),
      capacity_(1 + buffer_bytes / (sizeof(BufferedRow) + meta.shape.code_bytes() +
                                    meta.words * sizeof(Word))) {}

void ListWriter::add(uint32_t list, const Entry& row) {
  const size_t code_bytes = meta_.shape.code_bytes();
  if (buffer_.size() == capacity_) flush();
  if (buffer_.empty()) {
    buffer_.reserve(capacity_);
    codes_.reserve(capacity_ * code_bytes);
    words_.reserve(capacity_ * meta_.words);
  }
  buffer_.push_back({list, static_cast<uint32_t>(buffer_.size()), row.id, row.term, row.error,
                     row.original_norm});
  words_.insert(words_.end(), row.words, row.words + meta_.words);
  if (list < meta_.shape.lists) codes_.insert(codes_.end(), row.codes, row.codes + code_bytes);
  codes_.resize(buffer_.size() * code_bytes);
}

void ListWriter::flush() {
  // For inner product, rows are also sorted by norm, so that a search can skip whole pages of rows
  // that are too short.
  const float order = meta_.metric == Metric::kInnerProduct ? -1 : 0;
  std::ranges::sort(buffer_, {}, [order](const BufferedRow& row) {
    return std::tuple(row.list, order * row.original_norm, row.id);
  });
  const auto for_each_list = [&](const auto& visit) {
    for (auto first = buffer_.begin(); first != buffer_.end();) {
      const auto last = std::find_if(
          first, buffer_.end(), [&](const BufferedRow& row) { return row.list != first->list; });
      visit(std::span<const BufferedRow>(first, last));
      first = last;
    }
  };
  BlockNumber expected = 0;
  for_each_list([&](std::span<const BufferedRow> rows) {
    const uint32_t list = rows.front().list;
    const ListEntry& entry = entries_[list];
    expected += divide_up(entry.rows + rows.size(), meta_.layout(list).capacity()) - entry.pages;
  });
  pages_.expect(expected);
  for_each_list([&](std::span<const BufferedRow> rows) { write_list(rows); });
  buffer_.clear();
  codes_.clear();
  words_.clear();
}

void ListWriter::write_list(std::span<const BufferedRow> rows) {
  const uint32_t list = rows.front().list;
  const RowLayout layout = meta_.layout(list);
  const size_t code_bytes = meta_.shape.code_bytes();
  ListEntry& entry = entries_[list];
  auto next = rows.begin();
  const auto fill = [&](DataPage& data) {
    for (; next != rows.end() && data.live < layout.capacity(); ++next) {
      add_row(data, entry, layout,
              {next->id, next->term, next->error, next->original_norm,
               codes_.data() + next->number * code_bytes, 1,
               words_.data() + size_t{next->number} * meta_.words});
    }
  };
  if (entry.free != InvalidBlockNumber) {
    pg::poll();
    pages_.change(entry.free,
                  [&](Page page, BlockNumber /*block*/) { fill(contents_of<DataPage>(page)); });
  }
  while (next != rows.end()) {
    pg::poll();
    pages_.add([&](Page page, BlockNumber block) {
      fill(start_data_page(page, block, meta_.generation, list, entry));
    });
  }
}

}  // namespace gpuivfpq
