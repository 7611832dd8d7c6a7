#include "storage/index_writer.h"

#include <algorithm>
#include <cstring>
#include <tuple>

#include "storage/directory_writer.h"
#include "storage/health.h"

namespace gpuivfpq {

Meta first_generation(Metric metric, uint32_t words) {
  Meta meta{};
  if (!pg_strong_random(&meta.nonce, sizeof meta.nonce)) {
    pg::fail(ERRCODE_INTERNAL_ERROR, "could not generate a random number");
  }
  meta.generation = meta.last_generation = 1;
  meta.metric = metric;
  meta.words = words;
  return meta;
}

IndexWriter::IndexWriter(PageSink& pages, const Meta& base, const Shape& shape, size_t buffer_bytes)
    : pages_(pages) {
  Meta& meta = page_.meta = base;
  meta.shape = shape;
  meta.profile = meta.quantizer = InvalidBlockNumber;
  entries_.resize(meta.all_lists());
  buffer_.reserve(1 + buffer_bytes /
                          (sizeof(BufferedRow) + shape.code_bytes() + meta.words * sizeof(Word)));
  words_.reserve(buffer_.capacity() * meta.words);
  codes_.reserve(buffer_.capacity() * shape.code_bytes());
}

void IndexWriter::add(uint32_t list, const Entry& row) {
  if (buffer_.size() == buffer_.capacity()) flush();
  buffer_.push_back({list, row});
  buffer_.back().row.words = words_.data() + words_.size();
  words_.insert(words_.end(), row.words, row.words + meta().words);
  if (row.codes == nullptr) return;
  buffer_.back().row.codes = codes_.data() + codes_.size();
  codes_.insert(codes_.end(), row.codes, row.codes + meta().shape.code_bytes());
}

void IndexWriter::flush() {
  // For inner product, rows are also sorted by norm, so that a search can skip whole pages of rows
  // that are too short.
  const float order = meta().metric == Metric::kInnerProduct ? -1 : 0;
  std::ranges::sort(buffer_, {}, [order](const BufferedRow& each) {
    return std::tuple(each.list, order * each.row.original_norm, each.row.id);
  });
  const auto for_each_list = [&](const auto& visit) {
    for (auto first = buffer_.begin(); first != buffer_.end();) {
      const auto last = std::find_if(
          first, buffer_.end(), [&](const BufferedRow& row) { return row.list != first->list; });
      visit(first->list, std::span(first, last));
      first = last;
    }
  };
  BlockNumber expected = 0;
  for_each_list([&](uint32_t list, std::span<const BufferedRow> rows) {
    const ListEntry& entry = entries_[list];
    expected += divide_up(entry.rows + rows.size(), meta().layout(list).capacity()) - entry.pages;
  });
  pages_.expect(expected);
  for_each_list([&](uint32_t list, std::span<const BufferedRow> rows) { write_list(list, rows); });
  buffer_.clear();
  codes_.clear();
  words_.clear();
}

void IndexWriter::write_list(uint32_t list, std::span<const BufferedRow> rows) {
  const RowLayout layout = meta().layout(list);
  ListEntry& entry = entries_[list];
  auto next = rows.begin();
  const auto fill = [&](DataPage& data) {
    while (next != rows.end() && data.live < layout.capacity())
      add_row(data, entry, layout, (next++)->row);
  };
  if (entry.free != InvalidBlockNumber) {
    pages_.change(entry.free,
                  [&](Page page, BlockNumber /*block*/) { fill(contents_of<DataPage>(page)); });
  }
  while (next != rows.end()) {
    pg::poll();
    pages_.add([&](Page page, BlockNumber block) {
      fill(start_data_page(page, block, meta().generation, list, entry));
    });
  }
}

void IndexWriter::finish_lists(uint32_t dimensions) {
  flush();
  buffer_ = std::vector<BufferedRow>();
  codes_ = std::vector<uint8_t>();
  words_ = std::vector<Word>();
  write_directory(pages_, entries_, page_);
  page_.meta.dimensions = dimensions;
  if (!meta().trained()) return;
  const IndexFile file(pages_.index(), page_);
  page_.meta.trained_rows = file.summarize().coded_rows;
  page_.meta.trained_imbalance = static_cast<float>(imbalance(file).value_or(1));
}

// Writes the last page first, so that each page can link to the next.
BlockNumber IndexWriter::write_blob(std::span<const std::byte> bytes) {
  BlockNumber next = InvalidBlockNumber;
  for (size_t piece = divide_up(bytes.size(), BlobPage::kBytes); piece-- > 0;) {
    pg::poll();
    next = pages_.add([&](Page page, BlockNumber /*block*/) {
      const size_t at = piece * BlobPage::kBytes;
      auto& blob = initialize<BlobPage>(page);
      blob.tag = {PageKind::kBlob, meta().generation};
      blob.size = std::min(BlobPage::kBytes, bytes.size() - at);
      blob.next = next;
      std::memcpy(blob.bytes.data(), &bytes[at], blob.size);
      blob.checksum = blob.checksum_at(at);
    });
  }
  return next;
}

void IndexWriter::add_model(const Profile& profile, Quantizer& quantizer) {
  page_.meta.profile = write_blob(encode_profile(profile));
  page_.meta.quantizer = write_blob(quantizer.bytes());
}

}  // namespace gpuivfpq
