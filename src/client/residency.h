// Loads an index onto the GPU ahead of its first search, and reports what the GPU holds.
#pragma once

#include <optional>
#include <set>

#include "client/open_index.h"

namespace gpuivfpq {

// Loads a trained index onto the GPU, and returns its size there.
uint64_t prewarm(const OpenIndex& index);

struct Residency {
  uint64_t index_bytes = 0;
  uint64_t host_bytes = 0;
  VectorCounts vectors;  // the bytes of all copies, and the counts of the fullest
  std::set<int> cards;   // that hold the index
  uint64_t total_bytes = 0;
  std::optional<uint64_t> free_bytes;  // known only for no file, and while a host has the card open
};

// Adds up what the shared workers and this backend hold, on one card or on all. It starts no host.
Residency residency(const pg::FileName& file, std::optional<int> card = std::nullopt);

// Returns whether this backend's searches of the index can use cached vectors.
bool may_cache_vectors(const IndexFile& file, const Model& model);
// Returns the share of an index's rows for which a search would find no vector on the GPU. The
// answer may be a second old, or older if the worker is slow to answer.
double uncached_share(const IndexFile& file, Model& model);

}  // namespace gpuivfpq
