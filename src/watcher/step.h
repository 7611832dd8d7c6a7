// The watcher works in steps. Each is a transaction of a few milliseconds, and between two of them
// it holds no lock and no snapshot.
#pragma once

#include "search_samples/sample_store.h"

namespace gpuivfpq {

enum class StepOutcome {
  kAdvanced,
  kLocked,     // another process holds or wants an exclusive lock on the table or the index
  kIndexGone,  // the index has been dropped or rebuilt, or was never committed
};

// Advances the slot's pass. The slot must belong to the current database.
StepOutcome take_step(SampleStore& store, SampleSlot& slot);

}  // namespace gpuivfpq
