// K-means steps on the CPU. They keep no copy of the lists' centroids, and only one batch of the
// added points is in memory at a time.
#pragma once

#include <memory>

#include "engine/engine.h"
#include "engine/spill_file.h"
#include "engine/threads.h"

namespace gpuivfpq {

// If `spill` is empty, added points stay in memory.
std::unique_ptr<Clustering> make_cpu_clustering(const Points& points, uint32_t clusters,
                                                const Threads& threads, const SpillFactory& spill);

}  // namespace gpuivfpq
