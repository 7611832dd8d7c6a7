// SearchStream on the GPU: a CUDA stream, and the memory for one batch of searches on it.
#pragma once

#include <memory>

#include "resources.cuh"

namespace gpuivfpq::gpu {

std::unique_ptr<SearchStream> make_search_stream(std::shared_ptr<GpuResources> resources,
                                                 const StreamOptions& options);

}  // namespace gpuivfpq::gpu
