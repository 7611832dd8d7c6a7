// Runs queries on an engine: on the GPU if it can be used, and otherwise on the CPU.
#pragma once

#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "client/gpu_request.h"
#include "client/open_index.h"

namespace gpuivfpq {

// Stands for the CPU engine where the id of a cached index is expected.
inline constexpr uint64_t kCpuSource = 0;

struct EngineResult {
  std::vector<Candidate> candidates;  // in no order
  bool exhausted = false;             // whether the probed lists hold no further candidate
  uint64_t source = kCpuSource;       // the id of the cached index that answered
  std::string fallback;               // why the GPU did not answer, if it should have
  ProbeCounts counts{};
  std::span<const std::byte> values{};       // as in EngineQuery::values
  std::shared_ptr<const Message> message{};  // holds those
  bool scanned_vectors = false;              // if so, the search cannot be resumed
  bool invites_vectors = false;              // see Reply
};

// Returns an upper bound on the bytes of a query's result from the GPU.
size_t result_bytes(const OpenIndex& index, const EngineQuery& query);
// Returns the largest share that a query takes of any of a message's limits.
double share_of_message(const OpenIndex& index, const EngineQuery& query);
// Returns how many queries like this one fit in one message to the GPU.
size_t queries_per_message(const OpenIndex& index, const EngineQuery& query);
// Returns the size of the largest RowBloom that fits in a message beside this filter.
size_t bloom_words_per_message(const OpenIndex& index, const Filter& filter);
// Returns an upper bound on the candidates in a result from this source.
uint32_t most_candidates(uint64_t source);
// Returns whether a search is likely to run on the GPU. It starts the host, but does not wait.
bool gpu_is_ready(const OpenIndex& index);

class EngineBatch {
 public:
  // The index, and what the queries point to, must outlive the batch. Keys differ slightly between
  // sources, so EngineQuery::from counts only if the result comes from `cursor_source` again.
  EngineBatch(const OpenIndex& index, std::vector<EngineQuery> queries,
              uint64_t cursor_source = kCpuSource);

  // Lets the GPU begin while the caller does other work. It is optional, and never blocks.
  void submit();
  // Returns whether the GPU is still working on what submit() sent.
  bool is_under_way() const { return request_ && request_->is_under_way(); }
  // Returns a result for each query, in order.
  std::vector<EngineResult> wait();

 private:
  bool may_use_gpu() const;
  void make_gpu_request();
  void finish_gpu_request();
  void search_on_cpu(EngineQuery query);

  const OpenIndex& index_;
  std::vector<EngineQuery> queries_;
  uint64_t cursor_source_;
  std::vector<EngineResult> results_;
  // The first queries that have no result yet, cut down to what a reply holds.
  std::vector<EngineQuery> requested_;
  std::optional<GpuRequest> request_;
  std::string fallback_;  // why the remaining queries go to the CPU
};

}  // namespace gpuivfpq
