// The first half of a pass: a scan of the table that finds the true nearest rows of its samples.
#pragma once

#include "search_samples/sample_store.h"

namespace gpuivfpq {

// Reads further blocks of the table until the deadline, or until the pass has scanned them all.
void continue_scan(Relation table, Relation index, SampleStore& store, SampleSlot& slot,
                   Time deadline);

}  // namespace gpuivfpq
