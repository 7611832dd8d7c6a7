// The card's part in training: steps of k-means, and brute force for calibration.
#pragma once

#include <memory>

#include "context.cuh"

namespace gpuivfpq::gpu {

std::unique_ptr<Clustering> make_clustering(std::shared_ptr<Context> context, const Points& points,
                                            uint32_t clusters);

std::unique_ptr<Matcher> make_matcher(std::shared_ptr<Context> context, const Points& queries,
                                      const Scoring& scoring);

// As Engine::multiply.
void multiply_from_host(Context& context, const Points& points, const float* vectors,
                        uint32_t count, float* products);

}  // namespace gpuivfpq::gpu
