// Trains a quantizer from a sample: its centroids, its codebooks, and perhaps a rotation.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <span>

#include "model/kmeans.h"
#include "model/opq_rotation.h"

namespace gpuivfpq {

enum class TrainingPhase : uint8_t { kLists, kCodebooks, kRotation };

// All rows are prepared, as [count][padded].
struct TrainingRows {
  std::span<float> sample;          // in random order; training overwrites it
  std::span<const float> held_out;  // if there are any, a rotation is tried and judged on them
  // Further rows, for the centroids alone. They are read again if the engine fails.
  RowSource more{};
};

// Is told of each phase before it begins, and then of its progress. It may throw.
using TrainingReport = std::function<void(TrainingPhase, uint64_t done, uint64_t total)>;

// The result has fewer lists than `shape` if there were too few rows for them.
std::shared_ptr<Quantizer> train_quantizer(const StepRunner& run, Shape shape,
                                           const TrainingRows& rows, const TrainingReport& report);

// Does the same on one engine, with no reports.
std::shared_ptr<Quantizer> train_quantizer(Engine& engine, const Shape& shape,
                                           std::span<float> sample,
                                           std::span<const float> held_out = {},
                                           const RowSource& more = {});

}  // namespace gpuivfpq
