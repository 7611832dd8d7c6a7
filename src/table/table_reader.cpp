#include "table/table_reader.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <random>

#include "postgres/guard.h"
#include "postgres/row_id.h"

extern "C" {
#include <access/parallel.h>
#include <common/hashfn.h>
}

namespace gpuivfpq {
namespace {

// Neighbouring rows tend to be alike, so a sample is drawn from at least this many blocks.
constexpr uint64_t kLeastBlocks = 2048;

// A large sample takes about this many rows from a block, for the same reason. But it takes at
// least this share of them, since an index's expression is evaluated for the others too.
constexpr double kRowsFromBlock = 16;
constexpr double kLeastShareOfBlock = 0.25;

// Steps of this size visit every block once, and any number of them are spread evenly.
uint64_t golden_stride(uint64_t blocks) {
  auto stride = static_cast<uint64_t>(0.6180339887 * static_cast<double>(blocks));
  while (std::gcd(stride, blocks) != 1) ++stride;
  return stride;
}

}  // namespace

TableReader::TableReader(Relation table, Relation index, IndexInfo* info, uint32_t dimensions)
    : table_(table),
      index_(index),
      info_(info),
      column_(index),
      filters_(index),
      toast_(table, CurrentMemoryContext),
      dimensions_(dimensions != 0 ? dimensions : column_.declared_dimensions()),
      blocks_(pg::block_count(table)),
      stride_(golden_stride(blocks_)) {}

std::span<const float> TableReader::read(Datum value) {
  const std::span<const float> vector = column_.read(pg::call([&] { return toast_.fetch(value); }));
  if (dimensions_ == 0) dimensions_ = vector.size();
  column_.require_dimensions(vector, dimensions_);
  return vector;
}

// Reads `given` to its end, and ends it. If that is null, the table's access method begins a scan.
double TableReader::scan(BlockNumber first, BlockNumber count, TableScanDesc given, bool progress,
                         const RawVisitor& visit) {
  const IndexBuildCallback callback = [](Relation /*index*/, ItemPointer tid, Datum* values,
                                         bool* nulls, bool /*alive*/, void* state) {
    pg::guard([&] { (*static_cast<const RawVisitor*>(state))(to_row_id(tid), values, nulls); });
  };
  return pg::call([&] {
    const double rows = table_index_build_range_scan(
        table_, index_, info_, count == InvalidBlockNumber, false, progress, first, count, callback,
        const_cast<RawVisitor*>(&visit), given);
    toast_.close();
    return rows;
  });
}

// The scan that a heap would begin for each block counts as a seq_scan. A TID range scan does not,
// and also takes a snapshot of the caller's choice.
void TableReader::scan_sampled(uint64_t number, const RawVisitor& visit) {
  pg::poll();
  const auto block = static_cast<BlockNumber>(number * stride_ % blocks_);
  if (!pg::is_heap(table_)) {
    scan(block, 1, nullptr, false, visit);
    return;
  }
  TableScanDesc one_block = pg::call([&] {
    ItemPointerData first;
    ItemPointerData last;
    ItemPointerSet(&first, block, FirstOffsetNumber);
    ItemPointerSet(&last, block, MaxOffsetNumber);
    Snapshot snapshot = info_->ii_Concurrent ? GetActiveSnapshot() : SnapshotAny;
    return table_beginscan_tidrange(table_, snapshot, &first, &last);
  });
  scan(0, InvalidBlockNumber, one_block, false, visit);
}

double TableReader::survey(size_t vectors) {
  const RawVisitor count = [this](RowId /*id*/, const Datum* values, const bool* nulls) {
    if (!nulls[0] && surveyed_vectors_++ == 0) read(values[0]);
  };
  while (surveyed_blocks_ < blocks_ &&
         (surveyed_blocks_ < kLeastBlocks || surveyed_vectors_ < vectors)) {
    scan_sampled(surveyed_blocks_++, count);
  }
  return estimate();
}

double TableReader::estimate() const {
  return surveyed_blocks_ == 0
             ? 0
             : static_cast<double>(surveyed_vectors_) * static_cast<double>(blocks_) /
                   static_cast<double>(surveyed_blocks_);
}

void TableReader::sample(size_t count, const Visitor& visit) {
  std::mt19937_64 random(surveyed_vectors_);
  size_t remaining = surveyed_vectors_;
  // A table that is no heap may show a concurrent build more rows than it counted.
  const RawVisitor choose = [&](RowId id, const Datum* values, const bool* nulls) {
    if (nulls[0] || remaining == 0 || random() % remaining-- >= count) return;
    --count;
    visit({id, read(values[0]), {}});
  };
  for (uint64_t number = 0; number < surveyed_blocks_; ++number) scan_sampled(number, choose);
}

BlockSample TableReader::design_sample(double vectors) const {
  const auto all = static_cast<double>(blocks_);
  const double of_table = std::min(1.0, vectors / estimate());
  const double of_block = std::clamp(kRowsFromBlock * all / estimate(), kLeastShareOfBlock, 1.0);
  const double blocks =
      std::min(all, std::max(std::ceil(of_table / of_block * all), double{kLeastBlocks}));
  return {static_cast<uint64_t>(blocks), of_table * all / blocks};
}

void TableReader::sample_block(const BlockSample& sample, uint64_t number, const Visitor& visit) {
  std::minstd_rand random(hash_bytes_uint32(number));
  std::bernoulli_distribution chosen(std::min(sample.share, 1.0));
  scan_sampled(number, [&](RowId id, const Datum* values, const bool* nulls) {
    if (!nulls[0] && chosen(random)) visit({id, read(values[0]), {}});
  });
}

double TableReader::read_all(TableScanDesc parallel_scan, const Visitor& visit) {
  TableScanDesc given =
      parallel_scan != nullptr || snapshot_ == nullptr ? parallel_scan : pg::call([&] {
        return table_beginscan_strat(table_, snapshot_, 0, nullptr, true, true);
      });
  const RawVisitor read_row = [&](RowId id, const Datum* values, const bool* nulls) {
    pg::poll();
    visit(
        {id, nulls[0] ? std::span<const float>() : read(values[0]), filters_.read(values, nulls)});
  };
  return scan(0, InvalidBlockNumber, given, !IsParallelWorker(), read_row);
}

}  // namespace gpuivfpq
