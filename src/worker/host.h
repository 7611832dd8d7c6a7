// Where a backend sends its messages: to the shared worker, or to a service of its own.
#pragma once

#include <memory>
#include <string>

#include "cache/protocol.h"

namespace gpuivfpq {

struct Readiness {
  // kRetrying is a start after a failure, which is likely to fail again.
  enum class State { kReady, kStarting, kRetrying, kDown };

  State state;
  std::string reason;  // if it is not ready
};

class Host {
 public:
  virtual ~Host() = default;

  // Starts the host if it is not running, and has not just failed.
  virtual Readiness start() = 0;
  virtual bool running() = 0;
  // Replaces the request with its reply. Returns false if the host stopped first.
  virtual bool exchange(Message& message) = 0;
};

Host& shared_host();
Host& local_host();

}  // namespace gpuivfpq
