#include "storage/index_writer.h"

#include <algorithm>
#include <cstring>
#include <tuple>

namespace gpuivfpq {
namespace {

// Inserts into different stripes do not wait for each other, but each scan reads them all.
uint32_t choose_stripes(uint32_t lists) {
  return std::max(divide_up(lists, DirectoryPage::kCapacity), std::min(8U, divide_up(lists, 16)));
}

LockedPage dirty(LockedPage page) {
  pg::call([&] { MarkBufferDirty(page.buffer()); });
  return page;
}

}  // namespace

IndexWriter::IndexWriter(Relation index, ForkNumber fork, Metric metric, const Shape& shape,
                         uint32_t words, size_t buffer_bytes)
    : index_(index), fork_(fork) {
  Meta& meta = page_.meta;
  meta.kind = PageKind::kMeta;
  meta.format_version = kFormatVersion;
  if (!pg_strong_random(&meta.nonce, sizeof meta.nonce)) {
    pg::fail(ERRCODE_INTERNAL_ERROR, "could not generate a random number");
  }
  meta.generation = 1;
  meta.metric = metric;
  meta.shape = shape;
  meta.words = words;
  meta.stripes = choose_stripes(meta.all_lists());
  meta.profile = meta.quantizer = InvalidBlockNumber;
  entries_.resize(meta.all_lists());
  waiting_.reserve(1 +
                   buffer_bytes / (sizeof(Waiting) + shape.code_bytes() + words * sizeof(Word)));
  words_.reserve(waiting_.capacity() * words);
  codes_.reserve(waiting_.capacity() * shape.code_bytes());

  const LockedPage page = extend();
  if (page.block() != kMetaBlock) {
    pg::fail(ERRCODE_INTERNAL_ERROR,
             format("index \"%s\" already contains data", RelationGetRelationName(index)));
  }
  initialize<MetaPage>(page.page());
}

LockedPage IndexWriter::extend() {
  if (used_pages_ == added_pages_ && expected_pages_ > used_pages_) {
    added_pages_ +=
        pg::call([&] { return pg::add_pages(index_, fork_, expected_pages_ - used_pages_); });
  }
  if (used_pages_ < added_pages_) return reopen(used_pages_++);
  added_pages_ = ++used_pages_;
  return dirty(LockedPage::extend(index_, fork_));
}

LockedPage IndexWriter::reopen(BlockNumber block) {
  return dirty(LockedPage(index_, block, BUFFER_LOCK_EXCLUSIVE, fork_));
}

void IndexWriter::add(uint32_t list, const Entry& row) {
  if (waiting_.size() == waiting_.capacity()) flush();
  waiting_.push_back({list, row});
  waiting_.back().row.words = words_.data() + words_.size();
  words_.insert(words_.end(), row.words, row.words + meta().words);
  if (row.codes == nullptr) return;
  waiting_.back().row.codes = codes_.data() + codes_.size();
  codes_.insert(codes_.end(), row.codes, row.codes + meta().shape.code_bytes());
}

void IndexWriter::flush() {
  // For inner product, rows of like length lie together, so that a search passes over whole runs.
  const float order = meta().metric == Metric::kInnerProduct ? -1 : 0;
  std::ranges::sort(waiting_, {}, [order](const Waiting& each) {
    return std::tuple(each.list, order * each.row.length, each.row.id);
  });
  const auto for_each_list = [&](const auto& visit) {
    for (auto first = waiting_.begin(); first != waiting_.end();) {
      const auto last = std::find_if(first, waiting_.end(),
                                     [&](const Waiting& row) { return row.list != first->list; });
      visit(first->list, std::span(first, last));
      first = last;
    }
  };
  expected_pages_ = used_pages_;
  for_each_list([&](uint32_t list, std::span<const Waiting> rows) {
    const ListEntry& entry = entries_[list];
    expected_pages_ +=
        divide_up(entry.rows + rows.size(), meta().layout(list).capacity()) - entry.pages;
  });
  for_each_list([&](uint32_t list, std::span<const Waiting> rows) { write_list(list, rows); });
  waiting_.clear();
  codes_.clear();
  words_.clear();
}

void IndexWriter::write_list(uint32_t list, std::span<const Waiting> rows) {
  const RowLayout layout = meta().layout(list);
  ListEntry& entry = entries_[list];
  for (auto next = rows.begin(); next != rows.end();) {
    pg::poll();
    const bool grows = entry.free == InvalidBlockNumber;
    const LockedPage page = grows ? extend() : reopen(entry.free);
    DataPage& data =
        grows ? start_data_page(page.page(), page.block(), meta().generation, list, entry)
              : contents_of<DataPage>(page.page());
    while (next != rows.end() && data.live < layout.capacity()) {
      add_row(data, entry, layout, (next++)->row);
    }
  }
}

void IndexWriter::finish_lists(uint32_t dimensions) {
  flush();
  waiting_ = std::vector<Waiting>();
  codes_ = std::vector<uint8_t>();
  words_ = std::vector<Word>();
  const uint32_t stripes = meta().stripes;
  for (uint32_t stripe = 0; stripe < stripes; ++stripe) {
    const LockedPage page = extend();
    auto& directory = initialize<DirectoryPage>(page.page());
    directory.tag = {PageKind::kDirectory, meta().generation};
    directory.stripe = stripe;
    directory.clock = kBuildClock;
    for (uint32_t list = stripe; list < entries_.size(); list += stripes) {
      directory.entries[list / stripes] = entries_[list];
      if (list >= meta().shape.lists) continue;
      directory.coded_rows += entries_[list].rows;
      directory.coded_pages += entries_[list].pages;
    }
    page_.directory[stripe] = page.block();
  }
  page_.meta.dimensions = dimensions;
  write_meta();
}

BlockNumber IndexWriter::write_blob(std::span<const std::byte> bytes) {
  BlockNumber first = InvalidBlockNumber;
  for (size_t at = 0; at < bytes.size(); at += BlobPage::kBytes) {
    pg::poll();
    const LockedPage page = extend();
    auto& blob = initialize<BlobPage>(page.page());
    blob.tag = {PageKind::kBlob, meta().generation};
    blob.size = std::min(BlobPage::kBytes, bytes.size() - at);
    // Nothing else extends the file during a build.
    blob.next = at + blob.size < bytes.size() ? page.block() + 1 : InvalidBlockNumber;
    std::memcpy(blob.bytes.data(), &bytes[at], blob.size);
    if (at == 0) first = page.block();
  }
  return first;
}

void IndexWriter::add_model(const Profile& profile, Quantizer& quantizer) {
  const ProfileHead head{profile.calibration, profile.space.scale()};
  const auto center = std::as_bytes(std::span(profile.space.center()));
  std::vector<std::byte> bytes(sizeof head + center.size());
  std::memcpy(bytes.data(), &head, sizeof head);
  std::memcpy(bytes.data() + sizeof head, center.data(), center.size());
  page_.meta.profile = write_blob(bytes);
  page_.meta.quantizer = write_blob(quantizer.bytes());
  write_meta();
}

void IndexWriter::write_meta() { contents_of<MetaPage>(reopen(kMetaBlock).page()) = page_; }

void IndexWriter::log() {
  if (!RelationNeedsWAL(index_) && fork_ != INIT_FORKNUM) return;
  pg::call([&] {
    log_newpage_range(index_, fork_, 0, RelationGetNumberOfBlocksInFork(index_, fork_), true);
  });
}

}  // namespace gpuivfpq
