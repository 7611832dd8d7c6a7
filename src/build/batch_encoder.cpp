#include "build/batch_encoder.h"

#include <algorithm>

namespace gpuivfpq {

// The rows that get codes come first in `encoded`, and the others last.
void BatchEncoder::encode(RowBatch rows, const EncodedBatch& encoded) {
  const auto copy_row = [&](size_t from, size_t to) {
    encoded.ids[to] = rows.infos[from].id;
    encoded.original_norms[to] = rows.infos[from].prepared.original_norm;
    std::copy_n(rows.words + from * meta_.words, meta_.words, encoded.words + to * meta_.words);
  };
  size_t codeless = *encoded.size = rows.size;
  rows.remove_if([&](size_t r) {
    const RowKind kind = rows.infos[r].prepared.kind;
    if (kind == RowKind::kCoded) return false;
    copy_row(r, --codeless);
    encoded.encodings[codeless] = {meta_.codeless_list(kind), 0, 0};
    return true;
  });
  if (rows.size == 0) return;
  for (size_t r = 0; r < rows.size; ++r) copy_row(r, r);

  training_.engine.run([&](Engine& engine, bool again) {
    if (again || !encoder_) {
      pin_ = engine.pin(memory_);
      encoder_ = engine.encoder(training_.quantizer);
      if (calibrator_ != nullptr) {
        calibrator_->measure_errors(*encoder_);
        matcher_ = calibrator_->matcher(engine);
      }
    }
    encoder_->encode(rows.rows, rows.size, encoded.encodings, encoded.codes);
    if (calibrator_ != nullptr) {
      calibrator_->compare(*matcher_, rows.rows, encoded.original_norms, encoded.ids,
                           encoded.encodings, rows.size);
    }
  });
}

}  // namespace gpuivfpq
