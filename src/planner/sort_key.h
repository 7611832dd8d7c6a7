// Spares the executor a distance that only ORDER BY asks for. PostgreSQL computes such a hidden
// column even when an index has done the ordering, and reads a TOASTed vector again to do so.
#pragma once

namespace gpuivfpq {

void install_sort_key_hook();

}  // namespace gpuivfpq
