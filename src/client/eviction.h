// Frees the GPU's copy of an index that has become untrained. Loading a trained generation evicts
// the one before it, but an untrained generation is never loaded.
#pragma once

#include "storage/index_file.h"

namespace gpuivfpq {

// Evicts every generation before the file's own, from the workers and from this backend. It starts
// no host.
void evict_earlier_generations(const IndexFile& file);

// The same for a scan, but only if the index is untrained, and once for each backend and
// generation. A scan that is confined to the CPU asks no host.
void evict_if_untrained(const IndexFile& file);

}  // namespace gpuivfpq
