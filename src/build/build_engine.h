// Chooses the engine for one build: the GPU if the build is large enough to repay starting it, and
// the CPU otherwise or after the GPU's first failure.
#pragma once

#include <functional>
#include <memory>

#include "engine/engine.h"

namespace gpuivfpq {

class BuildEngine {
 public:
  // `components` is the size of the data: rows × dimensions.
  BuildEngine(double components, unsigned most_threads);

  // Runs a step, and runs it again on the CPU if the GPU fails in it. `again` is true in such a
  // second run, in which the step must recreate every object that it had from the engine.
  void run(const std::function<void(Engine&, bool again)>& step);

  // Returns whether the index is large enough for a GPU, but the host or the settings give it none.
  // A card that is only full or failing still counts as one.
  bool is_large_without_gpu();
  // Returns how many bytes of training rows the engine of a step may be given.
  size_t room_for_sample(const Engine& engine) const;

 private:
  std::unique_ptr<Engine> cpu_;
  bool large_;
  bool use_gpu_;
  bool gpu_absent_;
};

}  // namespace gpuivfpq
