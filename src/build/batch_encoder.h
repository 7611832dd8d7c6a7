// Encodes a build's rows a batch at a time, and passes them to the calibrator.
#pragma once

#include <memory>

#include "build/row_batch.h"
#include "build/train.h"
#include "storage/meta.h"

namespace gpuivfpq {

class BatchEncoder {
 public:
  // Every batch must lie in `memory`, which must outlive the encoder. `calibrator` may be null.
  BatchEncoder(Training& training, Calibrator* calibrator, const Meta& meta,
               std::span<std::byte> memory)
      : training_(training), calibrator_(calibrator), meta_(meta), memory_(memory) {}

  // This may move the rows within their batch.
  void encode(RowBatch rows, const EncodedBatch& encoded);

 private:
  Training& training_;
  Calibrator* calibrator_;
  const Meta& meta_;
  std::span<std::byte> memory_;
  std::shared_ptr<void> pin_;
  std::unique_ptr<Encoder> encoder_;
  std::unique_ptr<BruteForceMatcher> matcher_;
};

}  // namespace gpuivfpq
