// Sees one request through to the GPU, or to the reason why it cannot have it.
#pragma once

#include <chrono>
#include <optional>
#include <span>
#include <string>

#include "search/conversation.h"
#include "search/open_index.h"

namespace gpuivfpq {

using Seconds = std::chrono::duration<double>;

Host& host_for(const IndexFile& file);

class Errand {
 public:
  // `cpu_time` is what the alternative would take; without one, the errand insists.
  Errand(const OpenIndex& index, Request request, std::span<const Query> queries,
         std::optional<Seconds> cpu_time);

  std::optional<Reply> run(const Chore& chore = {});

  const Conversation& conversation() const { return conversation_; }
  const std::string& reason() const { return reason_; }

 private:
  bool await_host();
  bool worth_waiting(Seconds expected);
  bool wait(Seconds expected);

  const IndexFile& file_;
  Host& host_;
  Conversation conversation_;
  std::optional<Seconds> cpu_time_;
  Seconds load_time_;
  std::optional<Time> patience_ends_;
  std::string reason_;
};

}  // namespace gpuivfpq
