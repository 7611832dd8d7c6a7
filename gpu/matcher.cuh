// Brute-force search on the card, for calibration.
#pragma once

#include <memory>

#include "resources.cuh"

namespace gpuivfpq::gpu {

std::unique_ptr<BruteForceMatcher> make_matcher(std::shared_ptr<GpuResources> resources,
                                                const Points& queries, const Scoring& scoring);

}  // namespace gpuivfpq::gpu
