// The shared memory through which a parallel build's rows go from the workers to the leader, and
// come back encoded.
//
// Rows are numbered in the order in which workers claim them, and so fall into numbered batches.
// The leader takes the batches in order. When it has finished one, its memory is free for a later
// one, and every worker looks through its encoded rows for those of its own lists.
#pragma once

#include <array>
#include <atomic>
#include <functional>
#include <optional>
#include <vector>

#include "build/row_batch.h"
#include "model/sizing.h"
#include "postgres/server.h"

namespace gpuivfpq {

// Each process has an instance, over the same memory.
class BatchRing {
 public:
  using EncodedVisitor = std::function<void(const EncodedBatch&)>;

  // If the ring is not `two_way`, no rows come back.
  static size_t bytes(const BatchFormat& format, bool two_way);
  BatchRing(std::byte* memory, const BatchFormat& format, bool two_way);

  // The leader calls these. It must initialize the ring before any worker starts.
  void initialize();
  void set_workers(int workers);
  std::span<std::byte> memory() const { return {memory_, memory_size_}; }
  // Returns the next batch, or nothing once the workers have no more. An error in a worker is
  // raised here.
  std::optional<RowBatch> next_rows();
  // Returns the place for that batch's encoded rows.
  const EncodedBatch& await_encoded();
  void finish_batch();

  // Workers call these. All but the first pass any encoded batches to `visit`.
  int await_workers();
  void put(const RowBatch& rows, const EncodedVisitor& visit);
  // Returns when the leader has finished the last batch.
  void finish_putting(const EncodedVisitor& visit);

 private:
  struct State {
    Latch* leader = MyLatch;
    // The leader signals this when it changes any of the next three.
    ConditionVariable changed{};
    std::atomic<int> workers = 0;
    std::atomic<uint64_t> finished_batches = 0;
    std::atomic<bool> ended = false;

    std::atomic<uint64_t> claimed_rows = 0;
    std::array<std::atomic<size_t>, kRowBatches> filled_rows{};
    std::atomic<int> finished_workers = 0;
    std::array<std::atomic<int>, kEncodedBatches> workers_to_visit{};
  };

  void visit_finished_batches(const EncodedVisitor& visit);
  template <class Condition>
  void sleep_until(Condition condition);

  size_t batch_rows_;
  std::byte* memory_;
  size_t memory_size_;
  State* state_;
  std::vector<RowBatch> rows_;
  std::vector<EncodedBatch> encoded_;  // empty unless the ring is two-way
  uint64_t visited_batches_ = 0;       // by this worker
};

}  // namespace gpuivfpq
