// Runs a pass of a build over its table in parallel workers. They detoast, check and prepare the
// vectors, and pass them to the leader. In the pass that loads the index, each of them also writes
// the encoded rows of a range of lists.
#pragma once

#include <optional>

#include "build/batch_ring.h"
#include "postgres/server.h"
#include "storage/meta.h"

extern "C" {
#include <access/parallel.h>
}

namespace gpuivfpq {

// Returns how many workers to request for reading this many vectors, within the user's limits.
int choose_workers(const TableReader& reader, double vectors);

// What the workers of a pass do. It is plain data, for shared memory.
struct PassJob {
  BatchFormat format;
  std::optional<BlockSample> sample;  // if set, they read this and write nothing
  Meta meta{};                        // the generation to write
  bool live = false;                  // whether they write to a LiveFile
  size_t buffer_bytes = 0;            // for all of their ListWriters together
};

// After an error, the abort stops the workers and leaves parallel mode.
class ParallelPass {
 public:
  ParallelPass(const TableReader& reader, const Space& space, const PassJob& job, int workers);

  bool has_workers() const { return context_->nworkers_launched > 0; }
  // Its memory is valid until finish().
  BatchRing& ring() { return *ring_; }
  // Shows how many blocks the workers have begun to read.
  void report_progress() const;
  // Call this once the ring has no more rows. Returns the lists, which are valid until finish().
  std::span<const ListEntry> await_lists();
  // Returns the number of table rows.
  double finish();

 private:
  Relation table_;
  IndexInfo* info_;
  ParallelContext* context_ = nullptr;
  Snapshot snapshot_ = nullptr;
  std::optional<BatchRing> ring_;
};

}  // namespace gpuivfpq
