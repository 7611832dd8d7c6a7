#include "model/training.h"

#include <algorithm>
#include <vector>

namespace gpuivfpq {
namespace {

// Subtracts from each row its nearest centroid.
void make_residuals(const StepRunner& run, const Quantizer& quantizer, std::span<float> rows) {
  const Shape& shape = quantizer.shape();
  const size_t size = shape.padded();
  std::vector<uint32_t> lists;
  run([&](Engine& engine) {
    lists = engine.clustering(Points::packed(rows.data(), rows.size() / size, size), shape.lists)
                ->labels(quantizer.centroids());
  });
  for (size_t r = 0; r < lists.size(); ++r) {
    float* row = &rows[r * size];
    std::transform(row, row + size, quantizer.centroid(lists[r]), row, std::minus<>());
  }
}

}  // namespace

std::shared_ptr<Quantizer> train_quantizer(const StepRunner& run, Shape shape,
                                           const TrainingRows& rows, const TrainingReport& report) {
  const auto progress_of = [&](TrainingPhase phase) -> StepReport {
    return [&report, phase](uint64_t done, uint64_t total) { report(phase, done, total); };
  };
  shape.rotated = rows.held_out.empty() ? 0 : 1;
  auto quantizer = std::make_shared<Quantizer>(shape);
  run([&](Engine& engine) {
    train_lists(engine, rows.sample, rows.more, *quantizer, progress_of(TrainingPhase::kLists));
  });

  report(TrainingPhase::kCodebooks, 0, 0);
  make_residuals(run, *quantizer, rows.sample);
  run([&](Engine& engine) {
    train_codebooks(engine, rows.sample, *quantizer, progress_of(TrainingPhase::kCodebooks));
  });
  if (rows.held_out.empty()) return quantizer;

  report(TrainingPhase::kRotation, 0, 0);
  std::vector<float> held_out(rows.held_out.begin(), rows.held_out.end());
  make_residuals(run, *quantizer, held_out);
  try_rotation(run, *quantizer, rows.sample, held_out, progress_of(TrainingPhase::kRotation));
  return quantizer;
}

std::shared_ptr<Quantizer> train_quantizer(Engine& engine, const Shape& shape,
                                           std::span<float> sample, std::span<const float> held_out,
                                           const RowSource& more) {
  return train_quantizer([&](const auto& step) { step(engine); }, shape, {sample, held_out, more},
                         [](TrainingPhase, uint64_t, uint64_t) {});
}

}  // namespace gpuivfpq
