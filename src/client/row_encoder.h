// Encodes an inserted row: on the GPU if the index is resident there and that is faster, and
// otherwise on the CPU.
#pragma once

#include <span>

#include "client/model_cache.h"

namespace gpuivfpq {

// row: [padded], in the prepared space; codes: [code_bytes]
Encoding encode_row(const IndexFile& file, Model& model, std::span<const float> row,
                    uint8_t* codes);

}  // namespace gpuivfpq
