// Decides how long the next batch of an index waits for the clients that its last batch answered.
//
// A batch that reads lists from host memory takes little longer for many searches than for few. If
// each batch started at once, busy clients would split into two halves that take turns, and every
// list would cross the bus twice for one search of each client.
#pragma once

#include <cstddef>
#include <cstdint>

#include "cache/time.h"

namespace gpuivfpq {

class BatchGatherer {
 public:
  // `took_all` is false if the batch left requests in the queue. The next batch then starts at
  // once.
  void note_start(bool took_all, Time time) {
    took_all_ = took_all;
    started_ = time;
  }

  // `clients` counts the requests that the batch answered, and those that were waiting by then.
  void note_end(uint64_t cached_index_id, size_t clients, Time time) {
    cached_index_id_ = cached_index_id;
    clients_ = took_all_ ? clients : 0;
    deadline_ = time + (time - started_) / kWaitDivisor;
  }

  bool may_start(uint64_t cached_index_id, size_t waiting, Time time) const {
    return cached_index_id != cached_index_id_ || waiting >= clients_ || time >= deadline_;
  }

 private:
  // Clients may not come back, so the wait is at most the last batch's time divided by this.
  static constexpr int kWaitDivisor = 2;

  bool took_all_ = false;
  Time started_;
  Time deadline_;
  uint64_t cached_index_id_ = 0;
  size_t clients_ = 0;
};

}  // namespace gpuivfpq
