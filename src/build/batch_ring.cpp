#include "build/batch_ring.h"

#include <algorithm>
#include <new>

#include "postgres/guard.h"

namespace gpuivfpq {

size_t BatchRing::bytes(const BatchFormat& format, bool two_way) {
  return BatchRing(nullptr, format, two_way).memory_size_;
}

BatchRing::BatchRing(std::byte* memory, const BatchFormat& format, bool two_way)
    : batch_rows_(format.rows), memory_(memory) {
  MemoryParts parts(memory);
  state_ = parts.take<State>(1);
  while (rows_.size() < kRowBatches) rows_.emplace_back(parts, format);
  while (two_way && encoded_.size() < kEncodedBatches) encoded_.emplace_back(parts, format);
  memory_size_ = parts.size();
}

void BatchRing::initialize() { ConditionVariableInit(&(new (state_) State)->changed); }

void BatchRing::set_workers(int workers) {
  state_->workers = workers;
  ConditionVariableBroadcast(&state_->changed);
}

std::optional<RowBatch> BatchRing::next_rows() {
  const size_t slot = state_->finished_batches % kRowBatches;
  const std::atomic<size_t>& filled = state_->filled_rows[slot];
  pg::poll();
  while (filled < batch_rows_ && state_->finished_workers < state_->workers) pg::sleep(-1);
  RowBatch batch = rows_[slot];
  batch.size = filled;
  if (batch.size > 0) return batch;
  state_->ended = true;
  ConditionVariableBroadcast(&state_->changed);
  return std::nullopt;
}

const EncodedBatch& BatchRing::await_encoded() {
  const size_t slot = state_->finished_batches % kEncodedBatches;
  while (state_->workers_to_visit[slot] > 0) pg::sleep(-1);
  state_->workers_to_visit[slot] = state_->workers.load();
  return encoded_[slot];
}

void BatchRing::finish_batch() {
  state_->filled_rows[state_->finished_batches % kRowBatches] = 0;
  ++state_->finished_batches;
  ConditionVariableBroadcast(&state_->changed);
}

template <class Condition>
void BatchRing::sleep_until(Condition condition) {
  pg::call([&] {
    while (!condition()) ConditionVariableSleep(&state_->changed, PG_WAIT_EXTENSION);
    ConditionVariableCancelSleep();
  });
}

int BatchRing::await_workers() {
  sleep_until([&] { return state_->workers > 0; });
  return state_->workers;
}

void BatchRing::visit_finished_batches(const EncodedVisitor& visit) {
  for (; visited_batches_ < state_->finished_batches; ++visited_batches_) {
    if (encoded_.empty()) continue;
    const size_t slot = visited_batches_ % kEncodedBatches;
    visit(encoded_[slot]);
    if (--state_->workers_to_visit[slot] == 0) SetLatch(state_->leader);
  }
}

// The leader may be waiting for this worker to visit an encoded batch, so every wait does that.
// Otherwise visits come last, since the leader also waits for the rows that have been claimed.
void BatchRing::put(const RowBatch& rows, const EncodedVisitor& visit) {
  const uint64_t first = state_->claimed_rows.fetch_add(rows.size);
  for (size_t done = 0; done < rows.size;) {
    const uint64_t batch = (first + done) / batch_rows_;
    const auto is_free = [&] { return batch < state_->finished_batches + kRowBatches; };
    while (!is_free()) {
      visit_finished_batches(visit);
      sleep_until([&] { return is_free() || visited_batches_ < state_->finished_batches; });
    }
    const size_t slot = (first + done) % batch_rows_;
    const size_t count = std::min(rows.size - done, batch_rows_ - slot);
    rows.copy(done, count, rows_[batch % kRowBatches], slot);
    done += count;
    if ((state_->filled_rows[batch % kRowBatches] += count) == batch_rows_)
      SetLatch(state_->leader);
  }
  visit_finished_batches(visit);
}

void BatchRing::finish_putting(const EncodedVisitor& visit) {
  ++state_->finished_workers;
  SetLatch(state_->leader);
  for (bool ended = false; !ended;) {
    sleep_until([&] { return state_->ended || visited_batches_ < state_->finished_batches; });
    ended = state_->ended;
    visit_finished_batches(visit);
  }
}

}  // namespace gpuivfpq
