// Whether a relation has a block, mostly without asking the file system. Reading one beyond its end
// gives an error that names no index, or even extends the file.
#pragma once

#include <algorithm>

#include "postgres/server.h"

namespace gpuivfpq {

class KnownBlocks {
 public:
  // The statistics may overstate the size, which only costs the better message.
  explicit KnownBlocks(Relation relation)
      : relation_(relation), known_(std::max(relation->rd_rel->relpages, 0)) {}

  bool surely_has(BlockNumber block) const { return block < known_; }
  // Raises PostgreSQL errors directly.
  bool has(BlockNumber block) {
    if (!surely_has(block)) known_ = RelationGetNumberOfBlocks(relation_);
    return surely_has(block);
  }

 private:
  Relation relation_;
  BlockNumber known_;
};

}  // namespace gpuivfpq
