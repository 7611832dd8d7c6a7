// The engine interface on the CPU.
#pragma once

#include <functional>
#include <memory>

#include "engine/engine.h"
#include "engine/spill_file.h"

namespace gpuivfpq {

// Upper bound on the rotated copies of rows that the CPU's encoder holds at once.
inline constexpr size_t kRotatedRows = 1024;

// `poll` is called many times a second in a long step, and may throw to abandon it. Training,
// encoding and matching use up to `threads` threads. Any of them may call a matcher's visitor, but
// only one at a time. A clustering keeps added points in a file from `spill`, or else in memory.
std::unique_ptr<Engine> make_cpu_engine(std::function<void()> poll, unsigned threads = 1,
                                        SpillFactory spill = {});

}  // namespace gpuivfpq
