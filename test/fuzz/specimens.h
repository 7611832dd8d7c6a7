// Small, sound indexes of several shapes, for the fuzzer to damage.
#pragma once

#include <vector>

#include "engine/rows.h"
#include "mock_server.h"

namespace gpuivfpq::fuzz {

inline constexpr uint32_t kDimensions = 8;
// So many that a page holds few rows, and a list several pages.
inline constexpr uint32_t kWords = 30;
inline constexpr RowId kRows = 200;

// The vector of a row, and a query.
std::vector<float> vector_of(RowId id);

std::vector<FileImage> make_specimens();

}  // namespace gpuivfpq::fuzz
