// Chooses the host for an index: this backend, or one of the GPU workers.
#pragma once

#include <optional>
#include <vector>

#include "client/host.h"
#include "storage/index_file.h"

namespace gpuivfpq {

// Returns whether this backend holds the index itself.
bool is_served_locally(const IndexFile& file);
// Places the index if it has no place yet.
Host& host_for(const IndexFile& file);
// The same, but it counts as a request towards the index's load.
Host& host_for_request(const IndexFile& file);
// Call this when a host has answered for an index of this size that has lists in host memory.
void note_spill(const Host& host, const IndexFile& file, uint64_t bytes);
// Call this when a host has failed or refused. Returns another that is worth a try, or null.
Host* host_instead_of(const Host& failed, const IndexFile& file);

// Returns the worker that is to get a further copy of the index, if this backend is to load it.
std::optional<uint32_t> claim_new_copy(const IndexFile& file);
// Has that worker serve searches from now on, or else gives the copy up.
void finish_new_copy(const IndexFile& file, uint32_t worker, bool loaded);

// Returns the workers and then this backend, whether they are running or not.
std::vector<Host*> all_hosts();
void start_workers();

}  // namespace gpuivfpq
