#include "storage/index_writer.h"

#include <algorithm>
#include <cstring>

#include "storage/directory_writer.h"
#include "storage/health.h"

namespace gpuivfpq {

Meta first_generation(Metric metric, uint32_t words) {
  Meta meta{};
  if (!pg_strong_random(&meta.nonce, sizeof meta.nonce)) {
    pg::fail(ERRCODE_INTERNAL_ERROR, "could not generate a random number");
  }
  meta.generation = meta.last_generation = kFirstGeneration;
  meta.metric = metric;
  meta.words = words;
  return meta;
}

IndexWriter::IndexWriter(PageSink& pages, const Meta& base, const Shape& shape, size_t buffer_bytes)
    : pages_(pages) {
  Meta& meta = page_.meta = base;
  meta.format_version = kFormatVersion;
  meta.shape = shape;
  meta.profile = meta.quantizer = InvalidBlockNumber;
  meta.trained_lists = kMetaBlock;
  entries_.resize(meta.all_lists());
  lists_.emplace(pages, meta, entries_, buffer_bytes);
}

void IndexWriter::adopt_lists(std::span<const ListEntry> entries) {
  std::ranges::copy(entries, entries_.begin());
}

void IndexWriter::finish_lists(uint32_t dimensions) {
  lists_->flush();
  lists_.reset();
  write_directory(pages_, entries_, page_);
  page_.meta.dimensions = dimensions;
  if (meta().trained())
    page_.meta.trained_rows = IndexFile(pages_.index(), page_).summarize().coded_rows;
}

// Writes the last page first, so that each page can link to the next.
BlockNumber IndexWriter::write_blob(std::span<const std::byte> bytes) {
  BlockNumber next = InvalidBlockNumber;
  pages_.expect(divide_up(bytes.size(), BlobPage::kBytes));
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
  std::vector<uint32_t> rows(meta().shape.lists);
  for (size_t list = 0; list < rows.size(); ++list)
    rows[list] = std::min<uint64_t>(entries_[list].rows, UINT32_MAX);
  page_.meta.trained_lists = write_blob(std::as_bytes(std::span(rows)));
  const IndexFile file(pages_.index(), page_);
  const Health health(file);
  page_.meta.trained_imbalance = static_cast<float>(health.imbalance().value_or(1));
  page_.meta.trained_outliers = static_cast<float>(health.outliers().count);
  page_.meta.trained_longest_list = static_cast<float>(health.longest_list());
}

}  // namespace gpuivfpq
