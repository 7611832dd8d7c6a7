// ambuild: trains on a sample, streams the table through the encoder into pages, and calibrates.
#include <vector>

#include "access/batch_encoder.h"
#include "access/build_phase.h"
#include "access/callbacks.h"
#include "access/parallel_reader.h"
#include "access/train.h"
#include "storage/index_file.h"
#include "storage/index_writer.h"

namespace gpuivfpq {
namespace {

constexpr size_t kUntrainedBufferBytes = size_t{32} << 10;

// Writes every row of a table to an index's lists.
class Loader {
 public:
  Loader(Relation relation, Relation index, IndexInfo* info, TableReader& table,
         IndexWriter& writer)
      : relation_(relation), index_(index), info_(info), table_(table), writer_(writer) {}

  IndexBuildResult run(std::optional<Training>& training) {
    report_phase(Phase::kEncoding);
    const double table_rows = training ? encode(*training) : list_uncoded();
    pgstat_progress_update_param(PROGRESS_CREATEIDX_TUPLES_TOTAL, rows_);
    writer_.finish_lists(table_.dimensions());
    return {table_rows, static_cast<double>(rows_)};
  }

 private:
  void count(int64 rows) {
    pgstat_progress_update_param(PROGRESS_CREATEIDX_TUPLES_DONE, rows_ += rows);
  }

  // These return the number of table rows. Without a training, vectors are only checked.
  double list_uncoded() {
    return table_.read_all(nullptr, [&](const TableRow& row) {
      writer_.add(
          writer_.meta().plain_list(row.vector.empty() ? RowKind::kNull : RowKind::kUncoded),
          {.id = row.id, .words = row.words.data()});
      count(1);
    });
  }

  double encode(Training& training) {
    const std::optional<double> table_rows = encode_in_parallel(training);
    return table_rows ? *table_rows : encode_alone(training);
  }

  double encode_alone(Training& training) {
    std::vector<RowBatch::Label> labels(training.plan.batch_rows);
    std::vector<float> rows(labels.size() * training.plan.shape.padded());
    std::vector<Word> words(labels.size() * table_.words());
    const RowBatch batch{labels, rows.data(), words.data()};
    BatchEncoder encoder(training, writer_, rows);
    size_t filled = 0;
    const double table_rows = table_.read_all(nullptr, [&](const TableRow& row) {
      batch.put(filled, training.space, row);
      count(1);
      filled = (filled + 1) % labels.size();
      if (filled == 0) encoder.add(batch);
    });
    encoder.add({batch.labels.first(filled), batch.rows, batch.words});
    return table_rows;
  }

  // Nothing, having read nothing, if no worker is worth starting or can be started.
  std::optional<double> encode_in_parallel(Training& training) {
    const int workers =
        choose_workers(relation_, index_, table_.estimate() * table_.dimensions() * sizeof(float));
    if (workers == 0) return std::nullopt;
    ParallelReader reader(relation_, index_, info_, training.space, training.plan, table_.words(),
                          workers);
    const bool has_workers = reader.has_workers();
    {
      BatchEncoder encoder(training, writer_, reader.row_memory());
      while (const std::optional<RowBatch> batch = reader.next()) {
        encoder.add(*batch);
        count(std::ssize(batch->labels));
      }
    }
    const double table_rows = reader.finish();
    return has_workers ? std::optional(table_rows) : std::nullopt;
  }

  Relation relation_;
  Relation index_;
  IndexInfo* info_;
  TableReader& table_;
  IndexWriter& writer_;
  int64 rows_ = 0;
};

Calibration calibrate(const IndexFile& file, Calibrator& calibrator) {
  report_phase(Phase::kCalibrating);
  const RowLayout layout = file.meta().layout(0);
  for (uint32_t list = 0; list < file.meta().shape.lists; ++list) {
    file.read_list(list, [&](const DataPage& data) { calibrator.observe(list, data.run(layout)); });
  }
  return calibrator.finish(pg::poll);
}

IndexBuildResult build(Relation relation, Relation index, IndexInfo* info) {
  TableReader table(relation, index, info);
  std::optional<Training> training = train(index, table);
  IndexWriter writer(index, MAIN_FORKNUM, table.metric(), training ? training->plan.shape : Shape{},
                     table.words(), training ? training->plan.buffer_bytes : kUntrainedBufferBytes);
  const IndexBuildResult result = Loader(relation, index, info, table, writer).run(training);
  if (training) {
    const Calibration calibration = calibrate(IndexFile(index), training->calibrator);
    writer.add_model({training->space, calibration}, *training->quantizer);
  }
  report_phase(Phase::kLogging);
  writer.log();
  return result;
}

}  // namespace

IndexBuildResult* build_index(Relation table, Relation index, IndexInfo* info) {
  auto* result = static_cast<IndexBuildResult*>(palloc(sizeof(IndexBuildResult)));
  *result = pg::guard([&] { return build(table, index, info); });
  return result;
}

void build_empty_index(Relation index) {
  pg::guard([&] {
    const Column column(index);
    IndexWriter writer(index, INIT_FORKNUM, column.metric(), {}, FilterColumns(index).words(), 0);
    writer.finish_lists(column.declared_dimensions());
    writer.log();
  });
}

char* build_phase_name(int64 phase) {
  static constexpr std::array kNames = {
      "initializing",      "sampling the table", "training lists", "training codebooks",
      "trying a rotation", "encoding rows",      "calibrating",    "writing WAL"};
  static_assert(kNames.size() == static_cast<size_t>(Phase::kLogging));
  return phase >= 1 && phase <= std::ssize(kNames) ? const_cast<char*>(kNames[phase - 1]) : nullptr;
}

}  // namespace gpuivfpq
