#include "upkeep/check.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <utility>
#include <vector>

#include "client/open_index.h"
#include "client/quantizer_cache.h"
#include "engine/rotation.h"
#include "postgres/row_id.h"
#include "storage/audit.h"
#include "table/row_fetcher.h"
#include "table/row_set.h"
#include "table/table_reader.h"
#include "upkeep/entry_sorter.h"

namespace gpuivfpq {
namespace {

std::string name_of(RowId id) {
  const ItemPointerData tid = to_tid(id);
  return format("row (%u,%u)", ItemPointerGetBlockNumberNoCheck(&tid), tid.ip_posid);
}

[[noreturn]] void reject(const OpenIndex& index, const CopiedEntry& copy, const char* problem) {
  index.file.corrupt(copy.head.block, (name_of(copy.id) + " " + problem).c_str());
}

// Compares entries with their rows' vectors. It collects a batch first, because rotating many rows
// together is several times faster.
class VectorChecker {
 public:
  explicit VectorChecker(const OpenIndex& index) : index_(index), meta_(index.file.meta()) {}

  // The vector is empty for NULL. An entry in the uncoded list matches any vector.
  void add(CopiedEntry copy, std::span<const float> vector) {
    const uint32_t list = copy.head.list;
    if (list == meta_.codeless_list(RowKind::kUncoded)) return;
    if (vector.empty()) return require(list == meta_.codeless_list(RowKind::kNull), copy);
    if (!meta_.trained()) return require(list == meta_.untrained_list(vector), copy);
    require(vector.size() == meta_.dimensions, copy);

    const size_t size = meta_.shape.padded();
    rows_.resize(kBatchRows * size);
    const Prepared prepared = space().prepare(vector, &rows_[batch_.size() * size]);
    if (prepared.kind != RowKind::kCoded)
      return require(list == meta_.codeless_list(prepared.kind), copy);
    const float norm = prepared.original_norm;
    require(
        list < meta_.shape.lists && (meta_.metric != Metric::kInnerProduct ||
                                     std::abs(copy.head.original_norm - norm) <= rounding() * norm),
        copy);
    batch_.push_back(std::move(copy));
    if (batch_.size() == kBatchRows) flush();
  }

  void flush() {
    if (batch_.empty()) return;
    size_t matching = 0;
    with_cpu_quantizer(index_.file, [&](const CpuQuantizer& quantizer) {
      const RotatedVectors rotated(quantizer.quantizer(), rows_.data(), batch_.size());
      for (matching = 0; matching < batch_.size(); ++matching) {
        const CopiedEntry& copy = batch_[matching];
        if (!quantizer.entry_matches(rotated.data() + matching * meta_.shape.padded(),
                                     copy.head.list, copy.entry(), rounding() * space().scale()))
          break;
      }
    });
    if (matching < batch_.size()) require(false, batch_[matching]);
    batch_.clear();
  }

 private:
  static constexpr size_t kBatchRows = 48;

  const Space& space() const { return index_.model->profile().space; }
  // The processor that encoded a row may have rounded its norm and direction differently.
  float rounding() const {
    return meta_.metric == Metric::kEuclidean ? 0 : sum_rounding(meta_.shape);
  }
  void require(bool matches, const CopiedEntry& copy) const {
    if (!matches) reject(index_, copy, "has another vector");
  }

  const OpenIndex& index_;
  const Meta& meta_;
  std::vector<CopiedEntry> batch_;
  std::vector<float> rows_;  // their prepared vectors, as [kBatchRows][padded]
};

// It ignores the entries of rows that the snapshot does not see, since VACUUM may be removing them.
class RowChecker {
 public:
  RowChecker(Relation table, Relation index, Snapshot snapshot)
      : table_(table),
        index_(index),
        snapshot_(snapshot),
        column_(index),
        filters_(index),
        rows_(table, index),
        toast_(table, CurrentMemoryContext) {
    pg::call([&] {
      rows_.open();
      info_ = BuildIndexInfo(index);
      info_->ii_Concurrent = true;
      executor_ = CreateExecutorState();
      predicate_ = ExecPrepareQual(info_->ii_Predicate, executor_);
      GetPerTupleExprContext(executor_)->ecxt_scantuple = rows_.slot();
    });
  }

  // The entries are sorted first. In the order of the lists, nearly every row would be a read of
  // another table page.
  void check_entries() {
    indexed_.clear();
    const OpenIndex index(index_);
    index.file.require_words(filters_.words());
    entries_.start(index.file.meta());
    audit_pages(index.file, [&](BlockNumber block, const DataPage& data) {
      const RowRun run = data.run(index.file.meta().layout(data.list));
      for (uint32_t slot = 0; slot < run.count; ++slot) {
        if (run[slot].id != kNoRow) entries_.add(block, data.list, run[slot]);
      }
    });
    entries_.sort();
    VectorChecker vectors(index);
    while (std::optional<CopiedEntry> copy = entries_.next())
      check_entry(index, std::move(*copy), vectors);
    vectors.flush();
  }

  void check_table() {
    TableReader reader(table_, index_, info_);
    reader.set_snapshot(snapshot_);
    reader.read_all(nullptr, [&](const TableRow& row) {
      if (indexed_.contains(row.id)) return;
      pg::fail(ERRCODE_INDEX_CORRUPTED,
               format("index \"%s\" is damaged: %s is not in it", RelationGetRelationName(index_),
                      name_of(row.id).c_str()),
               kReindexHint);
    });
  }

  void close() {
    entries_.close();
    pg::call([&] {
      toast_.close();
      FreeExecutorState(executor_);
      rows_.close();
    });
  }

 private:
  void check_entry(const OpenIndex& index, CopiedEntry copy, VectorChecker& vectors) {
    pg::poll();
    if (!pg::call([&] { return rows_.fetch(copy.id, snapshot_); })) return;
    if (indexed_.contains(copy.id)) reject(index, copy, "is indexed twice");
    indexed_.add(copy.id);

    std::array<Datum, INDEX_MAX_KEYS> values{};
    std::array<bool, INDEX_MAX_KEYS> nulls{};
    const bool belongs = pg::call([&] {
      ResetPerTupleExprContext(executor_);
      if (!ExecQual(predicate_, GetPerTupleExprContext(executor_))) return false;
      FormIndexDatum(info_, rows_.slot(), executor_, values.data(), nulls.data());
      if (!nulls[0]) values[0] = toast_.fetch(values[0]);
      return true;
    });
    if (!belongs) reject(index, copy, "does not meet the predicate");

    MemoryContext before = MemoryContextSwitchTo(GetPerTupleMemoryContext(executor_));
    const std::span<const Word> words = filters_.read(values.data(), nulls.data());
    MemoryContextSwitchTo(before);
    if (!std::ranges::equal(words, copy.words)) reject(index, copy, "has other filter values");
    const auto vector = nulls[0] ? std::span<const float>() : column_.read(values[0]);
    // The primary changes the dimension without regard to the snapshots of a standby.
    if (!vector.empty() && vector.size() != index.file.meta().dimensions &&
        !snapshot_->takenDuringRecovery)
      reject(index, copy, "has another dimension");
    vectors.add(std::move(copy), vector);
  }

  Relation table_;
  Relation index_;
  Snapshot snapshot_;
  VectorColumn column_;
  FilterColumns filters_;
  RowFetcher rows_;
  pg::ToastReader toast_;
  EntrySorter entries_;
  IndexInfo* info_ = nullptr;
  EState* executor_ = nullptr;
  ExprState* predicate_ = nullptr;
  RowSet indexed_;
};

}  // namespace

void check_index(Relation table, Relation index, Snapshot snapshot) {
  RowChecker checker(table, index, snapshot);
  retry_if_replaced([&] { checker.check_entries(); });
  checker.check_table();
  checker.close();
}

}  // namespace gpuivfpq
