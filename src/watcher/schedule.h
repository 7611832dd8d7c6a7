// Decides which index the watcher works on next.
#pragma once

#include "search_samples/sample_store.h"

namespace gpuivfpq {

bool has_samples(SampleStore& store);
// Returns null if no slot is due yet.
SampleSlot* next_due(SampleStore& store);

}  // namespace gpuivfpq
