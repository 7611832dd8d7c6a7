#include "postgres/recent_buffers.h"

#include <algorithm>
#include <array>
#include <bit>

extern "C" {
#include <storage/buf_internals.h>
}

namespace gpuivfpq::pg {
namespace {

// A file's blocks take consecutive slots, from a start that depends on the file. Slots that are
// never written take no memory.
std::array<Buffer, 1 << 20> slots;

Buffer& slot_of(Relation relation, BlockNumber block) {
  constexpr uint32_t kScatter = 2654435761;
  const size_t used = std::min(slots.size(), std::bit_ceil(static_cast<size_t>(NBuffers)));
  return slots[(file_name(relation).number * kScatter + block) & (used - 1)];
}

// ReadRecentBuffer does not raise the usage count, which keeps a page in the cache. So it replaces
// ReadBuffer only where that count can rise no further.
bool is_in_constant_use(Buffer buffer) {
  const auto state = pg_atomic_read_u32(&GetBufferDescriptor(buffer - 1)->state);
  return BUF_STATE_GET_USAGECOUNT(state) == BM_MAX_USAGE_COUNT;
}

}  // namespace

Buffer read_recent_buffer(Relation relation, BlockNumber block) {
  if (RelationUsesLocalBuffers(relation)) return ReadBuffer(relation, block);
  Buffer& recent = slot_of(relation, block);
  if (recent != InvalidBuffer && is_in_constant_use(recent) &&
      ReadRecentBuffer(locator(relation), MAIN_FORKNUM, block, recent)) {
    count_buffer_hit(relation);
    return recent;
  }
  return recent = ReadBuffer(relation, block);
}

// Only the tag's block number is compared, and without a lock, so the result is just a hint.
Buffer recent_buffer(Relation relation, BlockNumber block) {
  const Buffer recent =
      RelationUsesLocalBuffers(relation) ? InvalidBuffer : slot_of(relation, block);
  const bool holds =
      recent != InvalidBuffer && GetBufferDescriptor(recent - 1)->tag.blockNum == block;
  return holds ? recent : InvalidBuffer;
}

std::span<const std::byte> probable_page(Relation index, BlockNumber block) {
  if (RelationUsesLocalBuffers(index)) return {};
  Buffer& recent = slot_of(index, block);
  if (recent == InvalidBuffer) recent = PrefetchBuffer(index, MAIN_FORKNUM, block).recent_buffer;
  if (recent == InvalidBuffer) return {};
  __builtin_prefetch(GetBufferDescriptor(recent - 1), 1);
  return {static_cast<const std::byte*>(BufferGetBlock(recent)), BLCKSZ};
}

}  // namespace gpuivfpq::pg
