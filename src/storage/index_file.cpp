#include "storage/index_file.h"

#include <algorithm>

#include "storage/database_identity.h"
#include "storage/generations.h"

namespace gpuivfpq {
namespace {

bool directory_fits(const Meta& meta) {
  if (meta.stripes == 0 || meta.stripes > kMaxStripes) return false;
  if (meta.leaves == 0) return meta.stripes * DirectoryPage::kCapacity >= meta.all_lists();
  return meta.format_version >= 2 && meta.leaves <= LeafLinks::kCapacity &&
         meta.stripes * meta.leaves * DirectoryPage::kCapacity >= meta.shape.lists;
}

}  // namespace

IndexFile::IndexFile(Relation index) : index_(index), blocks_(index) {
  if (!pg::call([&] { return blocks_.has(kMetaBlock); })) corrupt(kMetaBlock, "the file is empty");
  const LockedPage page(index, kMetaBlock, BUFFER_LOCK_SHARE);
  const auto& stored = contents_of<StoredMetaPage>(page.page());
  if (stored.meta.kind != PageKind::kMeta) corrupt(kMetaBlock, "it is not a gpuivfpq metapage");
  load(decode_meta(stored.meta), stored.directory);
  if (stored.meta.checksum != stored.checksum()) corrupt(kMetaBlock, "its checksum is wrong");
  check_header(page, kEndOf<StoredMetaPage>);
}

IndexFile::IndexFile(Relation index, const MetaPage& page) : index_(index), blocks_(index) {
  load(page.meta, page.directory);
}

void IndexFile::load(const Meta& meta, std::span<const BlockNumber> directory) {
  meta_ = meta;
  check_meta();
  roots_.assign(directory.begin(), directory.begin() + meta_.stripes);
}

void IndexFile::require_current() const {
  if (read_meta(index_).generation > meta_.generation) throw GenerationReplaced();
}

void IndexFile::corrupt(BlockNumber block, const char* problem) const {
  pg::fail(ERRCODE_INDEX_CORRUPTED,
           format("index \"%s\" is damaged at block %u: %s", name(), block, problem), kReindexHint);
}

void IndexFile::check_meta() const {
  if (meta_.format_version > kFormatVersion) {
    pg::fail(ERRCODE_INDEX_CORRUPTED,
             format("index \"%s\" has format version %u, and this gpuivfpq reads versions %u to %u",
                    name(), meta_.format_version, kOldestFormatVersion, kFormatVersion),
             "Install the gpuivfpq that wrote the index, or rebuild the index with REINDEX.");
  }
  if (meta_.format_version < kOldestFormatVersion) corrupt(kMetaBlock, "it has no format version");
  const Shape& shape = meta_.shape;
  const bool codes_fit =
      shape.subvectors >= 1 && shape.subvectors <= kMaxSubvectors &&
      shape.subvectors <= meta_.dimensions && (shape.bits == 4 || shape.bits == 8) &&
      shape.refined <= 1 && shape.rotated <= uint32_t{shape.padded() <= kMaxRotated} &&
      shape.width == Shape::of_codes(meta_.dimensions, shape.codes(), shape.bits).width &&
      meta_.layout(0).capacity() > 0;
  const bool valid = meta_.metric >= Metric::kEuclidean && meta_.metric <= Metric::kCosine &&
                     meta_.dimensions <= kMaxDimensions && shape.lists <= kMaxLists &&
                     meta_.words <= kMaxWords && meta_.generation >= kFirstGeneration &&
                     meta_.generation <= meta_.last_generation && (codes_fit || !meta_.trained()) &&
                     directory_fits(meta_);
  if (!valid) corrupt(kMetaBlock, "its sizes are out of range");
}

void IndexFile::require_words(uint32_t words) const {
  if (meta_.words != words)
    corrupt(kMetaBlock, "it has other filter columns than the catalog says");
}

IndexKey IndexFile::key() const {
  const pg::FileName file = pg::file_name(index_);
  return {meta_.nonce,  database_identity(), meta_.generation,
          MyDatabaseId, file.tablespace,     file.number};
}

void IndexFile::check_block(BlockNumber block) const {
  if (block == InvalidBlockNumber) corrupt(block, "a link is missing");
  if (!blocks_.surely_has(block) && !pg::call([&] { return blocks_.has(block); })) {
    corrupt(block, "a link leads beyond the end of the file");
  }
  if (block == kMetaBlock) corrupt(block, "a link leads to the metapage");
}

LockedPage IndexFile::lock(BlockNumber block, int mode) const {
  check_block(block);
  return {index_, block, mode};
}

void IndexFile::check_header(const LockedPage& page, size_t end) const {
  const auto* header = reinterpret_cast<const PageHeaderData*>(page.page());
  if (header->pd_lower != end || header->pd_upper != BLCKSZ) {
    corrupt(page.block(), "its header is wrong");
  }
}

template <class Contents>
const Contents& IndexFile::check_tag(const LockedPage& page) const {
  const auto& contents = contents_of<Contents>(page.page());
  if (contents.tag.kind != Contents::kKind || contents.tag.generation != meta_.generation) {
    require_current();
    corrupt(page.block(), "the page is not of the expected kind and generation");
  }
  check_header(page, kEndOf<Contents>);
  return contents;
}

// A writer already holds a root when it follows a link. If a damaged link led it to that root or to
// another writer's, it would deadlock.
void IndexFile::check_link(BlockNumber block) const {
  if (std::ranges::find(roots_, block) != roots_.end()) {
    corrupt(block, "a link leads to the root of a stripe");
  }
}

LockedPage IndexFile::lock_directory(BlockNumber block, uint32_t stripe, uint32_t ordinal,
                                     int mode) const {
  LockedPage page = lock(block, mode);
  const auto& directory = check_tag<DirectoryPage>(page);
  if (directory.stripe != stripe || directory.ordinal != ordinal || directory.clock < kBuildClock) {
    corrupt(block, "the directory page is not the expected one");
  }
  return page;
}

LockedPage IndexFile::lock_root(uint32_t stripe, int mode) const {
  return lock_directory(roots_[stripe], stripe, DirectoryPage::kRoot, mode);
}

LockedPage IndexFile::lock_leaf(const DirectoryPage& root, uint32_t ordinal, int mode) const {
  const BlockNumber block = root.links().blocks[ordinal - 1];
  check_link(block);
  return lock_directory(block, root.stripe, ordinal, mode);
}

const DataPage& IndexFile::check_data(const LockedPage& page) const {
  const auto& data = check_tag<DataPage>(page);
  if (data.list >= meta_.all_lists() || data.version < kBuildClock || data.live > data.used ||
      data.used > meta_.layout(data.list).capacity()) {
    corrupt(page.block(), "its counts are out of range");
  }
  return data;
}

LockedPage IndexFile::lock_data(uint32_t list, BlockNumber block, int mode) const {
  if (mode == BUFFER_LOCK_EXCLUSIVE) check_link(block);
  check_block(block);
  LockedPage page = mode == BUFFER_LOCK_SHARE ? LockedPage::recent(index_, block)
                                              : LockedPage(index_, block, mode);
  if (check_data(page).list != list) corrupt(block, "the page belongs to another list");
  return page;
}

DirectorySummary IndexFile::summarize() const {
  DirectorySummary summary;
  summary.clocks.reserve(meta_.stripes);
  for (uint32_t stripe = 0; stripe < meta_.stripes; ++stripe) {
    const LockedPage page = lock_root(stripe, BUFFER_LOCK_SHARE);
    const auto& root = contents_of<DirectoryPage>(page.page());
    summary.clocks.push_back(root.clock);
    summary.coded_rows += root.coded_rows;
    summary.coded_pages += root.coded_pages;
    for (uint32_t codeless = 0; codeless < kCodelessLists; ++codeless) {
      const EntryPlace place = meta_.place_of(meta_.shape.lists + codeless);
      if (place.stripe == stripe) summary.codeless[codeless] = root.entries[place.slot];
    }
    remember_leaves(root);
  }
  return summary;
}

DirectoryPage IndexFile::read_root(uint32_t stripe) const {
  return contents_of<DirectoryPage>(lock_root(stripe, BUFFER_LOCK_SHARE).page());
}

DirectoryPage IndexFile::read_leaf(const DirectoryPage& root, uint32_t ordinal) const {
  return contents_of<DirectoryPage>(lock_leaf(root, ordinal, BUFFER_LOCK_SHARE).page());
}

void IndexFile::remember_leaves(const DirectoryPage& root) const {
  leaves_.resize(size_t{meta_.stripes} * meta_.leaves, kMetaBlock);
  std::copy_n(root.links().blocks.begin(), meta_.leaves,
              leaves_.data() + size_t{root.stripe} * meta_.leaves);
}

BlockNumber IndexFile::leaf_block(const EntryPlace& place) const {
  const size_t at = size_t{place.stripe} * meta_.leaves + place.ordinal - 1;
  if (leaves_.empty() || leaves_[at] == kMetaBlock) remember_leaves(read_root(place.stripe));
  return leaves_[at];
}

ListEntry IndexFile::read_entry(uint32_t list) const {
  const EntryPlace place = meta_.place_of(list);
  const BlockNumber block = place.in_root() ? roots_[place.stripe] : leaf_block(place);
  const LockedPage page = lock_directory(block, place.stripe, place.ordinal, BUFFER_LOCK_SHARE);
  return contents_of<DirectoryPage>(page.page()).entries[place.slot];
}

void IndexFile::read_page(uint32_t list, BlockNumber block, const PageVisitor& visit) const {
  pg::poll();
  visit(contents_of<DataPage>(lock_data(list, block, BUFFER_LOCK_SHARE).page()));
}

std::span<const std::byte> IndexFile::probable_page(BlockNumber block) const {
  if (!blocks_.surely_has(block)) return {};
  return pg::call([&] { return pg::probable_page(index_, block); });
}

void IndexFile::read_list(uint32_t list, const PageVisitor& visit) const {
  for (ListCursor cursor(list, read_entry(list)); !cursor.done();) cursor.step(*this, visit);
}

void IndexFile::read_blob(BlockNumber block, size_t size,
                          const std::function<bool(std::span<const std::byte>)>& visit) const {
  for (size_t offset = 0; offset < size; offset += BlobPage::kBytes) {
    pg::poll();
    const BlobPage blob = check_tag<BlobPage>(lock(block, BUFFER_LOCK_SHARE));
    if (blob.size != std::min(size - offset, BlobPage::kBytes) ||
        blob.checksum != blob.checksum_at(offset)) {
      corrupt(block, "its checksum is wrong");
    }
    if (!visit(std::span(blob.bytes).first(blob.size))) return;
    block = blob.next;
  }
}

void IndexFile::read_quantizer(const std::function<bool(std::span<const std::byte>)>& visit) const {
  read_blob(meta_.quantizer, meta_.shape.floats() * sizeof(float), visit);
}

Profile IndexFile::read_profile() const {
  std::vector<std::byte> bytes;
  read_blob(meta_.profile, stored_profile_bytes(meta_), [&](auto piece) {
    bytes.insert(bytes.end(), piece.begin(), piece.end());
    return true;
  });
  return decode_profile(meta_, bytes);
}

std::vector<uint32_t> IndexFile::read_trained_lists() const {
  if (meta_.trained_lists == kMetaBlock) return {};
  std::vector<uint32_t> rows(meta_.shape.lists);
  const std::span<std::byte> bytes = std::as_writable_bytes(std::span(rows));
  auto next = bytes.begin();
  read_blob(meta_.trained_lists, bytes.size(), [&](std::span<const std::byte> piece) {
    next = std::ranges::copy(piece, next).out;
    return true;
  });
  return rows;
}

void ListCursor::step(const IndexFile& file, const PageVisitor& visit) {
  file.read_page(list_, block_, [&](const DataPage& data) {
    // Requiring the ordinals to decrease also rules out a cycle.
    if (data.ordinal != --remaining_) file.corrupt(block_, "the page is out of order in its list");
    block_ = data.previous;
    visit(data);
  });
}

void ChangeCursor::step(const IndexFile& file, const PageVisitor& visit) {
  stepped_ = true;
  const PageVisitor if_changed = [&](const DataPage& data) {
    if (data.version > since_) visit(data);
  };
  if (!only_one_changed()) return walk_.step(file, if_changed);
  file.read_page(list_, entry_.changed, [&](const DataPage& data) {
    if (data.ordinal >= entry_.pages) file.corrupt(entry_.changed, "the page is beyond its list");
    if_changed(data);
  });
}

}  // namespace gpuivfpq
