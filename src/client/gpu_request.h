// Sends a request to the GPU, starting the host and loading the index first if needed. If that
// fails, or would take longer than the CPU does, it says why the CPU must serve the request.
#pragma once

#include <chrono>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "client/cache_sync.h"
#include "client/open_index.h"
#include "client/routing.h"

namespace gpuivfpq {

using Seconds = std::chrono::duration<double>;

// If a busy index is to get a copy on a further card, this backend may send a little of it.
void advance_new_copy(const OpenIndex& index);

// These two neither start the host nor load the index, and return nothing if they are refused. The
// first makes room for a list's whole vectors, and returns the states of its slots.
std::optional<std::vector<SlotState>> reserve_vectors(const OpenIndex& index, uint32_t list);
std::optional<Reply> offer_vectors(const OpenIndex& index, std::span<const VectorUpload> offers);

class GpuRequest {
 public:
  // `cpu_time` is what the CPU would take instead. Without it, the request waits for the GPU.
  GpuRequest(const OpenIndex& index, Request request, std::span<const EngineQuery> queries,
             std::optional<Seconds> cpu_time);

  // Lets a running host begin before run() is called.
  void submit();
  bool is_under_way() const { return sync_.is_under_way(); }
  // Returns nothing, and sets reason(), if the GPU did not serve the request.
  std::optional<Reply> run();

  const std::string& reason() const { return reason_; }

 private:
  std::optional<Reply> run_on_host();
  bool await_host();
  bool worth_waiting(Seconds expected);
  bool wait(Seconds expected);

  const IndexFile& file_;
  Host* host_;
  CacheSync sync_;
  bool host_is_unfit_ = false;  // whether it has failed or refused, and is not just slow to load
  std::optional<Seconds> cpu_time_;
  Seconds load_time_;
  std::optional<Time> wait_deadline_;
  std::string reason_;
};

}  // namespace gpuivfpq
