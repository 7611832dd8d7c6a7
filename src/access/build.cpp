// ambuild: trains on a sample, streams the table through the encoder into pages, and calibrates.
#include <vector>

#include "access/build_phase.h"
#include "access/callbacks.h"
#include "access/train.h"
#include "storage/index_file.h"
#include "storage/index_writer.h"

namespace gpuivfpq {
namespace {

constexpr size_t kUntrainedBufferBytes = size_t{32} << 10;

// Gathers rows, encodes them a batch at a time, and shows each batch to the calibrator.
class BatchEncoder {
 public:
  BatchEncoder(Training& training, IndexWriter& writer)
      : training_(training),
        writer_(writer),
        shape_(training.plan.shape),
        rows_(training.plan.batch_rows * shape_.padded()) {}

  void add(RowId id, std::span<const float> vector) {
    const Prepared prepared =
        training_.space.prepare(vector, &rows_[ids_.size() * shape_.padded()]);
    if (prepared.kind != RowKind::kCoded) {
      return writer_.add(writer_.meta().plain_list(prepared.kind), {.id = id});
    }
    ids_.push_back(id);
    lengths_.push_back(prepared.length);
    if (ids_.size() == training_.plan.batch_rows) flush();
  }

  void flush() {
    const size_t count = ids_.size();
    if (count == 0) return;
    encodings_.resize(count);
    codes_.resize(count * shape_.code_bytes());
    training_.engine.run([&](Engine& engine, bool again) {
      if (again || !encoder_) {
        pin_ = engine.pin(rows_);
        encoder_ = engine.encoder(training_.quantizer);
        matcher_ = training_.calibrator.matcher(engine);
      }
      encoder_->encode(rows_.data(), count, encodings_.data(), codes_.data());
      training_.calibrator.compare(*matcher_, rows_.data(), lengths_.data(), ids_.data(), count);
    });
    for (size_t r = 0; r < count; ++r) {
      const Encoding& encoding = encodings_[r];
      writer_.add(encoding.list, {ids_[r], encoding.term, encoding.error, lengths_[r],
                                  &codes_[r * shape_.code_bytes()]});
    }
    ids_.clear();
    lengths_.clear();
  }

 private:
  Training& training_;
  IndexWriter& writer_;
  Shape shape_;
  std::unique_ptr<Encoder> encoder_;
  std::unique_ptr<Matcher> matcher_;
  std::vector<float> rows_;  // [batch_rows][padded]
  std::shared_ptr<void> pin_;
  std::vector<RowId> ids_;
  std::vector<float> lengths_;
  std::vector<Encoding> encodings_;
  std::vector<uint8_t> codes_;
};

// Without a training, vectors are only checked, and go to the uncoded list.
IndexBuildResult write_rows(TableReader& table, std::optional<Training>& training,
                            IndexWriter& writer) {
  report_phase(Phase::kEncoding);
  std::optional<BatchEncoder> encoder;
  if (training) encoder.emplace(*training, writer);
  int64 rows = 0;
  const size_t queue_bytes = training ? training->plan.queue_bytes : 0;
  const double table_rows =
      table.read_all(queue_bytes, [&](RowId id, std::span<const float> vector) {
        if (encoder && !vector.empty()) {
          encoder->add(id, vector);
        } else {
          writer.add(writer.meta().plain_list(vector.empty() ? RowKind::kNull : RowKind::kUncoded),
                     {.id = id});
        }
        pgstat_progress_update_param(PROGRESS_CREATEIDX_TUPLES_DONE, ++rows);
      });
  if (encoder) encoder->flush();
  pgstat_progress_update_param(PROGRESS_CREATEIDX_TUPLES_TOTAL, rows);
  writer.finish_lists(table.dimensions());
  return {table_rows, static_cast<double>(rows)};
}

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
                     training ? training->plan.buffer_bytes : kUntrainedBufferBytes);
  const IndexBuildResult result = write_rows(table, training, writer);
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
    IndexWriter writer(index, INIT_FORKNUM, column.metric(), {}, 0);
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
