// Makes the planner consider index scans that it would not think of by itself: range searches, and
// before PostgreSQL 17 a distance order that is followed by a tie-break. It also has the row
// estimates of thresholds corrected.
#pragma once

namespace gpuivfpq {

// Planning a query opens its indexes, and so loads this library, before it calls this hook.
void install_path_hook();

}  // namespace gpuivfpq
