// The defaults of the index options, and how a build divides its memory.
#pragma once

#include <cstddef>
#include <cstdint>

#include "engine/quantizer.h"

namespace gpuivfpq {

// With fewer rows than this an index is left untrained.
inline constexpr size_t kMinTrainingRows = 1024;

// A parallel build has this many batches of table rows in memory, and this many of encoded rows.
inline constexpr uint32_t kRowBatches = 2;
inline constexpr uint32_t kEncodedBatches = 8;

struct SizingInput {
  double rows;     // an estimate
  uint32_t lists;  // 0 for the default
  Shape codes;     // from choose_codes
  size_t memory_bytes;
  uint32_t words = 0;  // filter words in each row
};

// `codes` is 0 for the default.
Shape choose_codes(uint32_t dimensions, uint32_t codes, uint32_t bits, bool refined);

// Memory changes neither the shape nor `list_rows`. The quantizer does not count towards it, and a
// plan exceeds it only where the smallest workable sizes do, or the lists' bookkeeping takes half.
struct BuildPlan {
  Shape shape;
  bool may_rotate;
  size_t sample_rows;        // held in memory, for the codebooks; includes the queries
  size_t queries;            // held out of training, for calibration
  size_t list_rows;          // train the centroids; those beyond the sample go to the engine
  size_t sample_batch_rows;  // how many go there at once
  size_t batch_rows;         // rows encoded at once
  size_t buffer_bytes;       // for encoded rows on their way to pages
};

BuildPlan plan_build(const SizingInput& input);

// Returns the most threads whose scratch memory fits in a build on the CPU.
unsigned most_threads(uint32_t dimensions, size_t memory_bytes);

// Returns how many codebooks are trained at once.
uint32_t codebooks_per_round(const Shape& shape);

}  // namespace gpuivfpq
