// The trainer's own judgement of an index. Unlike VACUUM's, it leaves out dead rows, which a
// training would only carry over, and weighs what searches have cost.
#pragma once

#include "postgres/server.h"

namespace gpuivfpq {

// Returns why the index should be trained, or null if it should not. It needs an active snapshot.
const char* assess(Relation table, Relation index);

}  // namespace gpuivfpq
