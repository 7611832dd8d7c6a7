// The executor's hooks, which connect each batch node with its parent. A node cannot see what is
// above it, nor whether the client will read every row.
#pragma once

namespace gpuivfpq {

void install_executor_hooks();

}  // namespace gpuivfpq
