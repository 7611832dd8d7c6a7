// A backend's part in watching recall: it chooses searches at random, and starts the watcher.
#pragma once

#include <span>

#include "search_samples/sample.h"
#include "storage/index_file.h"

namespace gpuivfpq {

// Call this for each finished search that the watcher could repeat. The query is a detoasted value.
// Unless the search is chosen, this takes no lock and writes no shared memory.
void maybe_sample(const IndexFile& file, const SearchParameters& parameters,
                  std::span<const Interval> filter, std::span<const char> query);

// Launches the watcher, unless it is running or has just been launched.
void launch_watcher();

}  // namespace gpuivfpq
