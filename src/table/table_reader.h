// Reads the rows that a build is to index: all of them, or a sample of their vectors by block. The
// sample of a concurrent build is of the rows that the active snapshot sees.
#pragma once

#include <functional>
#include <span>

#include "catalog/filter_columns.h"
#include "catalog/vector_column.h"
#include "engine/rows.h"
#include "table/toast_reader.h"

namespace gpuivfpq {

struct TableRow {
  RowId id;
  std::span<const float> vector;  // empty for NULL
  std::span<const Word> words;
};

// A sample that is read block by block: this share of the rows of this many blocks.
struct BlockSample {
  uint64_t blocks;
  double share;
};

class TableReader {
 public:
  // The row is valid during the call.
  using Visitor = std::function<void(const TableRow&)>;

  // `dimensions` is 0 unless another reader of this table has already learned it.
  TableReader(Relation table, Relation index, IndexInfo* info, uint32_t dimensions = 0);

  Relation table() const { return table_; }
  Relation index() const { return index_; }
  IndexInfo* info() const { return info_; }
  // Makes read_all() read what this snapshot sees. Without one, `info` decides which rows it reads.
  void set_snapshot(Snapshot snapshot) { snapshot_ = snapshot; }
  Snapshot snapshot() const { return snapshot_; }

  Metric metric() const { return column_.metric(); }
  // Returns 0 until a vector has been read, unless the column's type has a dimension.
  uint32_t dimensions() const { return dimensions_; }
  uint32_t words() const { return filters_.words(); }

  // Counts the vectors in more blocks, spread evenly over the table, until it has seen this many.
  // It detoasts only the first. Returns an estimate for the whole table.
  double survey(size_t vectors);
  double estimate() const;
  size_t surveyed() const { return surveyed_vectors_; }
  // Visits `count` of the surveyed vectors, chosen at random, without their filter words.
  void sample(size_t count, const Visitor& visit);

  // Returns a sample that has about this many vectors. The table must have been surveyed.
  BlockSample design_sample(double vectors) const;
  // Visits the sample's vectors in its block number `number`, without their filter words.
  void sample_block(const BlockSample& sample, uint64_t number, const Visitor& visit);

  // Returns the number of table rows. With a parallel scan, it reads this process's share.
  double read_all(TableScanDesc parallel_scan, const Visitor& visit);

 private:
  using RawVisitor = std::function<void(RowId, const Datum* values, const bool* nulls)>;

  double scan(BlockNumber first, BlockNumber count, TableScanDesc given, bool progress,
              const RawVisitor& visit);
  void scan_sampled(uint64_t number, const RawVisitor& visit);
  std::span<const float> read(Datum value);

  Relation table_;
  Relation index_;
  IndexInfo* info_;
  Snapshot snapshot_ = nullptr;
  VectorColumn column_;
  FilterColumns filters_;
  pg::ToastReader toast_;  // open only during a scan
  uint32_t dimensions_;
  uint64_t blocks_;
  uint64_t stride_;
  uint64_t surveyed_blocks_ = 0;
  size_t surveyed_vectors_ = 0;
};

}  // namespace gpuivfpq
