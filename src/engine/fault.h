// Faults on request, for tests of what happens next.
#pragma once

#include "engine/engine.h"
#include "engine/error.h"

namespace gpuivfpq {

enum class Fault { kNone, kOutOfMemory, kPoison };

inline void inject(Fault fault, Engine& engine) {
  if (fault == Fault::kPoison) engine.poison();
  if (fault == Fault::kOutOfMemory) throw EngineError::out_of_memory("injected fault");
}

}  // namespace gpuivfpq
