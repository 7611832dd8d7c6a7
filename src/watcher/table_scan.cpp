#include "watcher/table_scan.h"

#include <algorithm>
#include <utility>
#include <vector>

#include "catalog/filter_columns.h"
#include "catalog/vector_column.h"
#include "postgres/guard.h"
#include "postgres/row_id.h"
#include "table/toast_reader.h"
#include "watcher/brute_force.h"

namespace gpuivfpq {
namespace {

// A range of blocks doubles while it takes less than this. It has an upper bound, since a run of
// empty blocks says nothing of the next ones.
constexpr std::chrono::milliseconds kShortRange(1);
constexpr BlockNumber kLongestRange = 32;

BruteForce brute_force_for(VectorColumn& column, SampleStore& store, const SampleSlot& slot) {
  std::vector<float> vectors;
  std::vector<BruteForce::Query> queries;
  for (const Pass::Member& member : std::span(slot.pass.members).first(slot.pass.size)) {
    Sample& sample = store.sample(member);
    const std::span<const float> vector = column.read(sample.query());
    vectors.insert(vectors.end(), vector.begin(), vector.end());
    const Filter filter{sample.filter().data(), static_cast<uint32_t>(sample.filter().size())};
    queries.push_back({filter, sample.nearest()});
  }
  return {column.metric(), slot.index.dimensions, std::move(vectors), std::move(queries)};
}

// Reads the rows as a concurrent build does: those that are visible and meet the index's predicate,
// under the TIDs that the index knows.
class BlockReader {
 public:
  BlockReader(Relation table, Relation index, SampleStore& store, const SampleSlot& slot)
      : table_(table),
        index_(index),
        info_(pg::call([&] { return BuildIndexInfo(index); })),
        dimensions_(slot.index.dimensions),
        column_(index),
        filters_(index),
        toast_(table, CurrentMemoryContext),
        brute_force_(brute_force_for(column_, store, slot)) {
    info_->ii_Concurrent = true;
  }

  void read(BlockNumber first, BlockNumber count) {
    const IndexBuildCallback callback = [](Relation /*index*/, ItemPointer tid, Datum* values,
                                           bool* nulls, bool /*alive*/, void* reader) {
      pg::guard([&] { static_cast<BlockReader*>(reader)->visit(to_row_id(tid), values, nulls); });
    };
    pg::call([&] {
      table_index_build_range_scan(table_, index_, info_, false, false, false, first, count,
                                   callback, this, nullptr);
      toast_.close();
    });
    brute_force_.flush();
  }

 private:
  void visit(RowId id, const Datum* values, const bool* nulls) {
    pg::poll();
    if (nulls[0]) return;
    const std::span<const Word> words = filters_.read(values, nulls);
    if (!brute_force_.wants(id, words)) return;
    const std::span<const float> vector =
        column_.read(pg::call([&] { return toast_.fetch(values[0]); }));
    if (vector.size() == dimensions_) brute_force_.add(id, vector, words);
  }

  Relation table_;
  Relation index_;
  IndexInfo* info_;
  uint32_t dimensions_;
  VectorColumn column_;
  FilterColumns filters_;
  pg::ToastReader toast_;
  BruteForce brute_force_;
};

}  // namespace

// A table may grow faster than it is read, so the scan ends where the table ended at its start.
void continue_scan(Relation table, Relation index, SampleStore& store, SampleSlot& slot,
                   Time deadline) {
  Pass& pass = slot.pass;
  pass.end_block = std::min(pass.end_block, pg::block_count(table));
  BlockReader reader(table, index, store, slot);
  for (BlockNumber range = 1; !pass.scanned();) {
    const Time began = now();
    const BlockNumber count = std::min(range, pass.end_block - pass.next_block);
    reader.read(pass.next_block, count);
    pass.next_block += count;
    const Time ended = now();
    if (ended >= deadline) return;
    range = ended - began < kShortRange ? std::min(2 * range, kLongestRange) : (range + 1) / 2;
  }
}

}  // namespace gpuivfpq
