#include "upkeep/check.h"

#include <array>
#include <cmath>

#include "client/open_index.h"
#include "client/quantizer_cache.h"
#include "postgres/row_id.h"
#include "storage/audit.h"
#include "table/row_fetcher.h"
#include "table/row_set.h"
#include "table/table_reader.h"

namespace gpuivfpq {
namespace {

std::string name_of(RowId id) {
  const ItemPointerData tid = to_tid(id);
  return format("row (%u,%u)", ItemPointerGetBlockNumberNoCheck(&tid), tid.ip_posid);
}

// It ignores the entries of rows that the snapshot does not see, since VACUUM may be removing them.
class RowChecker {
 public:
  RowChecker(Relation table, Relation index, Snapshot snapshot)
      : table_(table),
        index_(index),
        snapshot_(snapshot),
        column_(index),
        filters_(index),
        rows_(table, index) {
    pg::call([&] {
      rows_.open();
      info_ = BuildIndexInfo(index);
      info_->ii_Concurrent = true;
      executor_ = CreateExecutorState();
      predicate_ = ExecPrepareQual(info_->ii_Predicate, executor_);
      GetPerTupleExprContext(executor_)->ecxt_scantuple = rows_.slot();
    });
  }

  void check_entries() {
    indexed_.clear();
    const OpenIndex index(index_);
    index.file.require_words(filters_.words());
    audit_pages(index.file, [&](BlockNumber block, const DataPage& data) {
      const RowRun run = data.run(index.file.meta().layout(data.list));
      for (uint32_t slot = 0; slot < run.count; ++slot) {
        if (run[slot].id == kNoRow) continue;
        if (const char* problem = check_entry(index, data.list, run[slot])) {
          index.file.corrupt(block, (name_of(run[slot].id) + " " + problem).c_str());
        }
      }
    });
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
    pg::call([&] {
      FreeExecutorState(executor_);
      rows_.close();
    });
  }

 private:
  // Returns what is wrong with the entry, or null if nothing is.
  const char* check_entry(const OpenIndex& index, uint32_t list, const Entry& entry) {
    pg::poll();
    if (!pg::call([&] { return rows_.fetch(entry.id, snapshot_); })) return nullptr;
    if (indexed_.contains(entry.id)) return "is indexed twice";
    indexed_.add(entry.id);

    std::array<Datum, INDEX_MAX_KEYS> values{};
    std::array<bool, INDEX_MAX_KEYS> nulls{};
    const bool belongs = pg::call([&] {
      ResetPerTupleExprContext(executor_);
      if (!ExecQual(predicate_, GetPerTupleExprContext(executor_))) return false;
      FormIndexDatum(info_, rows_.slot(), executor_, values.data(), nulls.data());
      return true;
    });
    if (!belongs) return "does not meet the predicate";

    MemoryContext before = MemoryContextSwitchTo(GetPerTupleMemoryContext(executor_));
    const std::span<const Word> words = filters_.read(values.data(), nulls.data());
    MemoryContextSwitchTo(before);
    for (size_t i = 0; i < words.size(); ++i) {
      if (words[i] != entry.word(i)) return "has other filter values";
    }
    const auto vector = nulls[0] ? std::span<const float>() : column_.read(values[0]);
    return matches_vector(index, list, entry, vector) ? nullptr : "has another vector";
  }

  // An entry in the uncoded list matches any vector.
  static bool matches_vector(const OpenIndex& index, uint32_t list, const Entry& entry,
                             std::span<const float> vector) {
    const Meta& meta = index.file.meta();
    if (list == meta.codeless_list(RowKind::kUncoded)) return true;
    if (vector.empty()) return list == meta.codeless_list(RowKind::kNull);
    if (!meta.trained() || vector.size() != meta.dimensions) return false;

    const Space& space = index.model->profile().space;
    std::vector<float> row(meta.shape.padded());
    const Prepared prepared = space.prepare(vector, row.data());
    if (prepared.kind != RowKind::kCoded) return list == meta.codeless_list(prepared.kind);
    // The processor that encoded the row may have rounded its norm and direction differently.
    const float rounding = meta.metric == Metric::kEuclidean ? 0 : sum_rounding(meta.shape);
    bool matches =
        list < meta.shape.lists && (meta.metric != Metric::kInnerProduct ||
                                    std::abs(entry.original_norm - prepared.original_norm) <=
                                        rounding * prepared.original_norm);
    if (!matches) return false;
    with_cpu_quantizer(index.file, [&](const CpuQuantizer& quantizer) {
      matches = quantizer.entry_matches(row.data(), list, entry, rounding * space.scale());
    });
    return matches;
  }

  Relation table_;
  Relation index_;
  Snapshot snapshot_;
  VectorColumn column_;
  FilterColumns filters_;
  RowFetcher rows_;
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
