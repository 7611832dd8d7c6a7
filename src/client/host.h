// A host holds indexes on the GPU and answers a backend's messages. It is either a shared worker
// or a service inside the backend itself.
#pragma once

#include <memory>
#include <optional>
#include <string>

#include "cache/protocol.h"
#include "cache/time.h"
#include "device/device.h"

namespace gpuivfpq {

struct Readiness {
  // kRetrying is a start after a failure, which is likely to fail again.
  enum class State { kReady, kStarting, kRetrying, kDown };

  State state;
  std::string reason;  // why the host is not ready
};

// Stands for a request that a host is working on. Destroying it abandons the request.
class PendingReply {
 public:
  virtual ~PendingReply() = default;
  // Returns whether wait() would block.
  virtual bool is_under_way() const = 0;
  // Copies the reply into the message. Returns false if the host stopped first.
  virtual bool wait(Message& reply) = 0;
};

class Host {
 public:
  virtual ~Host() = default;

  // Starts the host, unless it is running or has just failed.
  virtual Readiness start() = 0;
  virtual bool running() = 0;
  // Returns nothing unless the host is running.
  virtual std::optional<Card> card() = 0;
  // Replaces the request with its reply. Returns false if the host stopped first.
  virtual bool exchange(Message& message) = 0;
  // The same, but it also returns false soon after the deadline.
  virtual bool exchange_until(Message& message, Time /*deadline*/) { return exchange(message); }
  // Sends a request without waiting for anything, so that the caller can do other work, and send
  // other messages, meanwhile. Returns null if the host cannot take the request in that way.
  virtual std::unique_ptr<PendingReply> submit(const Message& /*request*/) { return nullptr; }
};

Host& shared_host(uint32_t worker);
Host& local_host();

}  // namespace gpuivfpq
