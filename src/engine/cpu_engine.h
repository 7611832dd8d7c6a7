// The engine interface on the CPU.
#pragma once

#include <functional>
#include <memory>

#include "engine/engine.h"

namespace gpuivfpq {

// `poll` is called every few milliseconds of a long step, and may throw to abandon it.
std::unique_ptr<Engine> make_cpu_engine(std::function<void()> poll);

}  // namespace gpuivfpq
