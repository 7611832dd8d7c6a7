// Mocks the buffer manager. Each page is a separate allocation, so that ASan sees any overrun.
#include <cstdlib>
#include <set>

#include "mock_server.h"

extern "C" {
#include <storage/indexfsm.h>
}

namespace {

std::vector<std::unique_ptr<gpuivfpq::fuzz::PageImage>> pages;
std::vector<Block> pointers;
std::set<Buffer> locked;
std::vector<BlockNumber> free_pages;

void add_page(const gpuivfpq::fuzz::PageImage& image) {
  pointers.push_back(
      pages.emplace_back(std::make_unique<gpuivfpq::fuzz::PageImage>(image))->data());
  LocalBufferBlockPointers = pointers.data();
}

}  // namespace

namespace gpuivfpq::fuzz {

Relation mount_pages(const FileImage& file) {
  if (!locked.empty()) crash("a page was left locked");
  pages.clear();
  pointers.clear();
  free_pages.clear();
  for (const PageImage& image : file) add_page(image);

  static FormData_pg_class row{};
  static RelationData index{};
  std::string_view(kIndexName).copy(row.relname.data, NAMEDATALEN - 1);
  index.rd_rel = &row;
  return &index;
}

FileImage mounted_file() {
  FileImage file;
  for (const auto& page : pages) file.push_back(*page);
  return file;
}

}  // namespace gpuivfpq::fuzz

namespace gpuivfpq::pg {

Buffer read_recent_buffer(Relation index, BlockNumber block) { return ReadBuffer(index, block); }
std::span<const std::byte> probable_page(Relation, BlockNumber) { return {}; }

}  // namespace gpuivfpq::pg

// Buffers are numbered as a temporary table's are, from -1 down.
extern "C" {

char* BufferBlocks = nullptr;
Block* LocalBufferBlockPointers = nullptr;

BlockNumber RelationGetNumberOfBlocksInFork(Relation, ForkNumber) { return pages.size(); }
BlockNumber BufferGetBlockNumber(Buffer buffer) { return -buffer - 1; }

Buffer ReadBuffer(Relation, BlockNumber block) {
  if (block >= pages.size()) gpuivfpq::fuzz::crash("a block beyond the file was read");
  return -static_cast<Buffer>(block) - 1;
}

Buffer ReadBufferExtended(Relation index, ForkNumber, BlockNumber block, ReadBufferMode mode,
                          BufferAccessStrategy) {
  if (mode != RBM_ZERO_AND_LOCK) return ReadBuffer(index, block);
  add_page({});
  return *locked.insert(ReadBuffer(index, pages.size() - 1)).first;
}

bool ConditionalLockBuffer(Buffer buffer) { return locked.insert(buffer).second; }
void LockBuffer(Buffer buffer, int) {
  if (!ConditionalLockBuffer(buffer)) gpuivfpq::fuzz::crash("a process waits for its own lock");
}
void UnlockReleaseBuffer(Buffer buffer) { locked.erase(buffer); }
void ReleaseBuffer(Buffer) {}
void LockRelationForExtension(Relation, LOCKMODE) {}
void UnlockRelationForExtension(Relation, LOCKMODE) {}

void PageInit(Page page, Size size, Size) {
  memset(page, 0, size);
  reinterpret_cast<PageHeader>(page)->pd_upper = size;
}

GenericXLogState* GenericXLogStart(Relation) { return nullptr; }
Page GenericXLogRegisterBuffer(GenericXLogState*, Buffer buffer, int) {
  return BufferGetPage(buffer);
}
XLogRecPtr GenericXLogFinish(GenericXLogState*) { return 0; }

void RecordFreeIndexPage(Relation, BlockNumber block) { free_pages.push_back(block); }
void IndexFreeSpaceMapVacuum(Relation) {}
BlockNumber GetFreeIndexPage(Relation) {
  if (free_pages.empty()) return InvalidBlockNumber;
  const BlockNumber block = free_pages.back();
  free_pages.pop_back();
  return block;
}
}
