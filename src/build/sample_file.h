// The temporary file in which a build on the CPU keeps its sample.
#pragma once

#include <memory>

#include "engine/spill_file.h"

namespace gpuivfpq {

// The file is in one of temp_tablespaces. It must be destroyed before any abort.
std::unique_ptr<SpillFile> open_sample_file();

// Returns how many bytes the file may take under temp_file_limit.
size_t sample_file_limit();

}  // namespace gpuivfpq
