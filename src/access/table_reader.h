// Reads the vectors that a build is to index: all of them, or a sample by block.
#pragma once

#include <functional>
#include <span>

#include "access/column.h"
#include "engine/rows.h"

namespace gpuivfpq {

class TableReader {
 public:
  // The vector is empty for NULL, and valid during the call.
  using Visitor = std::function<void(RowId, std::span<const float>)>;

  // `dimensions` is 0 unless another reader of this table has already learned it.
  TableReader(Relation table, Relation index, IndexInfo* info, uint32_t dimensions = 0);

  Metric metric() const { return column_.metric(); }
  // 0 until a vector has been seen, unless the column's type says.
  uint32_t dimensions() const { return dimensions_; }

  // Counts the vectors in more blocks, spread evenly over the table, until it has seen this many.
  // It detoasts only the first. Returns an estimate for the whole table.
  double survey(size_t vectors);
  double estimate() const;
  size_t surveyed() const { return surveyed_vectors_; }
  // Shows `count` of the surveyed vectors, chosen at random.
  void sample(size_t count, const Visitor& visit);

  // Returns the number of table rows. With a parallel scan, it reads this process's share.
  double read_all(TableScanDesc parallel_scan, const Visitor& visit);

 private:
  using RawVisitor = std::function<void(RowId, Datum, bool null)>;

  double scan(BlockNumber first, BlockNumber count, TableScanDesc shared, const RawVisitor& visit);
  void scan_sampled(uint64_t number, const RawVisitor& visit);
  std::span<const float> read(Datum value);

  Relation table_;
  Relation index_;
  IndexInfo* info_;
  Column column_;
  uint32_t dimensions_;
  uint64_t blocks_;
  uint64_t stride_;
  uint64_t surveyed_blocks_ = 0;
  size_t surveyed_vectors_ = 0;
};

}  // namespace gpuivfpq
