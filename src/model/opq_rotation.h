// Learns a rotation that balances the variance among the subvectors (the parametric form of
// optimized product quantization; Ge, He, Ke and Sun, 2013), and keeps it if it cuts the error
// enough.
#pragma once

#include <functional>
#include <span>

#include "engine/engine.h"
#include "model/kmeans.h"

namespace gpuivfpq {

// Runs a step on an engine. It may run the step again on another, if the first fails.
using StepRunner = std::function<void(const std::function<void(Engine&)>&)>;

// The quantizer has room for a rotation, and codebooks that were trained on `residuals` without
// one. It gets a rotation and new codebooks if those encode the held-out residuals clearly better,
// and otherwise gives up that room. Both arrays are [rows][padded], and are overwritten.
void try_rotation(const StepRunner& run, Quantizer& quantizer, std::span<float> residuals,
                  std::span<float> held_out, const StepReport& report);

}  // namespace gpuivfpq
