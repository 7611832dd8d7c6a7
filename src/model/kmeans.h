// K-means for centroids and codebooks, on prepared rows[count][padded].
#pragma once

#include <cstdint>
#include <functional>
#include <span>

#include "engine/engine.h"

namespace gpuivfpq {

// Is called several times a second with the work done so far, in any unit. It may throw.
using StepReport = std::function<void(uint64_t done, uint64_t total)>;

using RowSink = std::function<void(const float* rows, size_t count)>;
// Passes rows to the sink, a batch at a time and in any order. The engine is the one that gets
// them.
using RowSource = std::function<void(Engine&, const RowSink&)>;

// Fills in the centroids, from a sample in random order and from the rows of `more`, which may be
// empty. If those are fewer than the lists, it shrinks the quantizer.
void train_lists(Engine& engine, std::span<const float> sample, const RowSource& more,
                 Quantizer& quantizer, const StepReport& report);

// The residuals are in random order.
void train_codebooks(Engine& engine, std::span<const float> residuals, Quantizer& quantizer,
                     const StepReport& report);

}  // namespace gpuivfpq
