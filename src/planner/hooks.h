// The planner's hooks. Planning a query opens its indexes, and so loads this library, before it
// calls any of them.
#pragma once

namespace gpuivfpq {

void install_planner_hooks();

}  // namespace gpuivfpq
