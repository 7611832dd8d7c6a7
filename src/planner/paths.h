// Offers the planner index scans for conditions that it cannot match to an index by itself.
#pragma once

namespace gpuivfpq {

// Planning a query opens its indexes, and so loads this library, before it needs the hook.
void install_path_hook();

}  // namespace gpuivfpq
