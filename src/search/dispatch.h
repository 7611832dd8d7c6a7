// Chooses where a search or an encoding runs: on the GPU if it can, else on the CPU.
#pragma once

#include <string>
#include <vector>

#include "search/model_cache.h"
#include "storage/index_file.h"

namespace gpuivfpq {

// A trained index, and its directory as read after the caller took its snapshot.
struct OpenIndex {
  const IndexFile& file;
  const Summary& summary;
  Model& model;
};

inline constexpr uint64_t kCpuSource = 0;

struct Answer {
  std::vector<Candidate> candidates;  // in order
  bool exhausted = false;             // the probed lists hold no more
  uint64_t source = kCpuSource;       // or the resident copy that answered
  std::string fallback;               // why the GPU did not
};

// Keys differ slightly between sources, so `query.search.from` is ignored unless the answer comes
// from `cursor_source` again.
Answer search_index(const OpenIndex& index, const Query& query, uint64_t cursor_source);

// Makes the index resident, and returns its size there.
uint64_t prewarm(const OpenIndex& index);

// row: [padded], prepared; codes: [subvectors]
Encoding encode_row(const IndexFile& file, Model& model, std::span<const float> row,
                    uint8_t* codes);

struct Residency {
  uint64_t index_bytes = 0;
  uint64_t total_bytes = 0;
  std::optional<uint64_t> free_bytes;  // known while a host has the card open
};

// What the worker and this backend hold. Starts neither.
Residency residency(const pg::FileName& file);

// For gpuivfpq.device = gpu.
[[noreturn]] void fail_without_gpu(const std::string& reason);

}  // namespace gpuivfpq
