// Encoding and searching on the CPU, over rows that are stored elsewhere.
#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "engine/engine.h"
#include "engine/nibble_centroids.h"
#include "engine/probes.h"
#include "engine/row_coder.h"

namespace gpuivfpq {

// `upcoming` is where the next run probably lies, or empty. It is only prefetched, never read.
using RunVisitor = std::function<void(const RowRun& run, std::span<const std::byte> upcoming)>;
// Calls the visitor for each run of a list, in any order. `next` is the list that will probably be
// read after it.
using ListReader =
    std::function<void(uint32_t list, std::optional<uint32_t> next, const RunVisitor&)>;

// Several threads may use one instance at once.
class CpuQuantizer {
 public:
  explicit CpuQuantizer(std::shared_ptr<const Quantizer> quantizer);

  // An image is all that an instance reads, in one block that holds no address, so that processes
  // can share it. It starts with Quantizer::bytes(). complete_image() derives the rest, which must
  // be zero beforehand.
  static size_t image_bytes(const Shape& shape);
  static void complete_image(const Shape& shape, std::byte* image);
  // The image must outlive this object. If its bytes turn to zeros during a call, the result is
  // wrong, but nothing else is harmed.
  CpuQuantizer(const Shape& shape, const std::byte* image);

  // row: [padded]; codes: [code_bytes]
  Encoding encode(const float* row, uint8_t* codes) const;
  // See RowCoder.
  bool entry_matches(const float* row, uint32_t list, const Entry& entry, float slack) const {
    return coder_.entry_matches(row, list, entry, slack);
  }
  // Returns the candidates unsorted.
  std::vector<Candidate> search(const EngineQuery& query, ProbeCounts& counts,
                                const ListReader& read_list) const;

  const QuantizerView& quantizer() const { return coder_.quantizer(); }
  size_t bytes() const { return image_bytes(quantizer().shape()); }

 private:
  RowCoder coder_;
  ProbeFinder probes_;
  // These speed up encode(). Only an image has their copies.
  NibbleCentroids nibble_centroids_;
  ByteCodebooks byte_codebooks_;
};

}  // namespace gpuivfpq
