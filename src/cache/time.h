// Time for deadlines and ages, which never runs backwards.
#pragma once

#include <chrono>

namespace gpuivfpq {

using Time = std::chrono::steady_clock::time_point;
inline Time now() { return std::chrono::steady_clock::now(); }

}  // namespace gpuivfpq
