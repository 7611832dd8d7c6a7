// K-means steps on points that stay on the card.
#pragma once

#include <memory>

#include "resources.cuh"

namespace gpuivfpq::gpu {

std::unique_ptr<Clustering> make_clustering(std::shared_ptr<GpuResources> resources,
                                            const Points& points, uint32_t clusters);

}  // namespace gpuivfpq::gpu
