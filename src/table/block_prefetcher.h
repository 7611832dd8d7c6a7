// Asks the kernel to start reading a relation's blocks, unless they are being read in sequence.
// The kernel reads ahead of a sequence by itself, in larger requests than these.
#pragma once

#include "postgres/server.h"

namespace gpuivfpq {

class BlockPrefetcher {
 public:
  // For both of these, the block must exist. They raise PostgreSQL errors directly.
  void prefetch(Relation relation, BlockNumber block) {
    if (block == last_) return;
    run_ = block == last_ + 1 ? run_ + 1 : 1;
    last_ = block;
    if (run_ <= kLongestRun) prefetch_now(relation, block);
  }

  // This disregards any sequence. Returns the buffer that seems to hold the block already, if any.
  Buffer prefetch_now(Relation relation, BlockNumber block) {
    const PrefetchBufferResult result = PrefetchBuffer(relation, MAIN_FORKNUM, block);
    started_ += result.initiated_io;
    return result.recent_buffer;
  }

  // Returns how many reads it has started. A block that is in PostgreSQL's buffers needs none.
  uint64_t started() const { return started_; }

 private:
  // A shorter run may be the chunks of one TOASTed vector, which is no sign of a sequence.
  static constexpr uint64_t kLongestRun = 32;

  BlockNumber last_ = InvalidBlockNumber;
  uint64_t run_ = 0;  // the number of consecutive blocks that end at last_
  uint64_t started_ = 0;
};

}  // namespace gpuivfpq
