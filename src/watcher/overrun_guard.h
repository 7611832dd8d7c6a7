// Keeps a step that overruns, as a single slow search does, from holding up other work.
#pragma once

#include "cache/time.h"
#include "postgres/server.h"

namespace gpuivfpq {

// Once the deadline is well past, pg::poll() raises an error if another process waits for the
// table, the index, the database or this transaction, and after some seconds in any case. Work that
// does not poll, such as a function of the index that hangs, is cancelled by a timeout.
class OverrunGuard {
 public:
  OverrunGuard(Relation table, Relation index, Time deadline);
  ~OverrunGuard();
  OverrunGuard(const OverrunGuard&) = delete;
  OverrunGuard& operator=(const OverrunGuard&) = delete;
};

}  // namespace gpuivfpq
