// Keeps the background trainer from slowing or blocking other work.
#pragma once

#include "postgres/server.h"

namespace gpuivfpq {

// While this object lives, pg::poll() applies autovacuum's cost-based delay. It also raises an
// error when another process waits for the table, the index, the database or this transaction.
class TrainerThrottle {
 public:
  TrainerThrottle(Relation table, Relation index);
  ~TrainerThrottle();
  TrainerThrottle(const TrainerThrottle&) = delete;
  TrainerThrottle& operator=(const TrainerThrottle&) = delete;
};

}  // namespace gpuivfpq
