// Encodes a build's rows a batch at a time, shows them to the calibrator, and writes them.
#pragma once

#include <memory>
#include <vector>

#include "access/row_batch.h"
#include "access/train.h"
#include "storage/index_writer.h"

namespace gpuivfpq {

class BatchEncoder {
 public:
  // The rows of every batch lie in `row_memory`, which must outlive it.
  BatchEncoder(Training& training, IndexWriter& writer, std::span<float> row_memory)
      : training_(training), writer_(writer), row_memory_(row_memory) {}

  // It may move the batch's rows.
  void add(const RowBatch& batch);

 private:
  void keep_coded(const RowBatch& batch);

  Training& training_;
  IndexWriter& writer_;
  std::span<float> row_memory_;
  std::shared_ptr<void> pin_;
  std::unique_ptr<Encoder> encoder_;
  std::unique_ptr<Matcher> matcher_;
  std::vector<RowId> ids_;
  std::vector<float> lengths_;
  std::vector<const Word*> words_;
  std::vector<Encoding> encodings_;
  std::vector<uint8_t> codes_;
};

}  // namespace gpuivfpq
