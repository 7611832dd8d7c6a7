// Gives a backend the CPU engine's form of an index's quantizer: the copy that all backends share,
// or a private one if there is no room for that.
#pragma once

#include <functional>

#include "engine/cpu_quantizer.h"
#include "storage/index_file.h"

namespace gpuivfpq {

// Calls `use` with the quantizer of a trained index. If another process evicts the shared copy
// meanwhile, that call's result is wrong, and `use` is called again. So each call must replace all
// that an earlier one wrote.
void with_cpu_quantizer(const IndexFile& file, const std::function<void(const CpuQuantizer&)>& use);

// Frees any private copy. It is for an index that the GPU has taken over.
void release_private_quantizer(const IndexFile& file);

}  // namespace gpuivfpq
