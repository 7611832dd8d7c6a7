// The shared-memory slots in which messages travel between backends and a GPU worker. A backend
// holds a slot from sending a request until it has read the reply. Slots change hands by atomic
// operations alone, so a process that exits at any point blocks no other.
#pragma once

#include <array>
#include <atomic>
#include <bitset>
#include <cstdint>
#include <functional>
#include <optional>
#include <span>

#include "cache/protocol.h"
#include "postgres/server.h"
#include "postgres/settings.h"

namespace gpuivfpq {

class Queue {
 public:
  // Maps a worker's queue, and makes it on the first call in the cluster.
  static Queue& attach(uint32_t worker);

  // The backends' side. A wait ends early, as a failure, once this returns false.
  using KeepWaiting = std::function<bool()>;

  // Sends a request in a slot that the backend has acquired, and owns that slot.
  class Submission {
   public:
    Submission(Queue& queue, uint32_t slot, const Message& request);
    ~Submission();
    Submission(const Submission&) = delete;
    Submission& operator=(const Submission&) = delete;

    bool finished() const { return queue_.slots_[slot_].finished(); }
    // Copies the reply into the message. Returns false if the worker stopped.
    bool wait(Message& reply, const KeepWaiting& keep_waiting) const;

   private:
    Queue& queue_;
    uint32_t slot_;
  };

  // Waits for a slot, and replaces the request with its reply. Returns false if the worker stopped.
  bool exchange(Message& message, const KeepWaiting& keep_waiting);
  // Acquires a slot for a Submission that the backend keeps while it does other work.
  std::optional<uint32_t> try_acquire(const Message& request);

  // Counts the requests that the worker has yet to answer.
  uint32_t length() const;
  void wake_worker() { SetLatch(worker_latch_); }

  // The worker's side.
  void open();
  std::span<std::byte> message_memory() { return messages_; }
  bool has_work() const;
  void take(const std::function<void(Message&)>& accept);
  void answer(Message& message);
  // Fails every message that is waiting or unanswered.
  void close();

 private:
  // Slots come in pools, and slot s of pool p has the number p × kPoolSlots + s. Only a large slot
  // holds a whole Message. A medium one is enough for a top-10 with values of up to 1,024
  // dimensions, and a small one for a top-10 without values. There are many of those, so that many
  // clients can share a batch.
  enum Size : uint32_t { kSmall, kMedium, kLarge, kSizes };
  static constexpr std::array<size_t, kSizes> kSlotBytes = {16 << 10, 56 << 10, sizeof(Message)};
  static constexpr uint32_t kPoolSlots = 64;
  // [size]: the number of its first slot, and last the number of slots
  static constexpr std::array<uint32_t, kSizes + 1> kFirstSlot = {0, 128, 256, 292};
  static constexpr uint32_t kSlots = kFirstSlot[kSizes];
  static constexpr uint32_t kPools = divide_up(kSlots, kPoolSlots);
  // [size]: where its first slot starts in `messages_`, and last where they all end
  static constexpr auto kFirstByte = [] {
    std::array<size_t, kSizes + 1> first{};
    for (uint32_t size = 0; size < kSizes; ++size)
      first[size + 1] = first[size] + (kFirstSlot[size + 1] - kFirstSlot[size]) * kSlotBytes[size];
    return first;
  }();
  // A backend that holds one of these slots of a pool may wait for a second. The other slots go
  // only to exchange(), so they always come free, and no deadlock is possible.
  static constexpr uint64_t kHoldableSlots = (uint64_t{1} << 32) - 1;

  // Only the worker leaves kRunning, except for kAbandoned, after which it frees the slot.
  enum class State : uint32_t { kSubmitted = 1, kRunning, kAnswered, kFailed, kAbandoned };

  struct alignas(64) Slot {
    std::atomic<State> state;
    std::atomic<Latch*> latch;

    bool finished() const { return state > State::kRunning; }
  };

  // Each mask has a bit for each of the pool's slots.
  struct Pool {
    alignas(64) std::atomic<uint64_t> free = ~uint64_t{0};
    alignas(64) std::atomic<uint64_t> submitted = 0;
    alignas(64) uint64_t running = 0;  // those that the worker has taken; only it uses this
  };

  Queue();
  static uint64_t bit(uint32_t slot) { return uint64_t{1} << slot % kPoolSlots; }
  static Size size_for(const Message& request);
  static Size size_of(uint32_t slot);
  static void leave_all(dsm_segment* segment, Datum argument);
  Pool& pool_of(uint32_t slot) { return pools_[slot / kPoolSlots]; }
  Message& message_in(uint32_t slot);
  std::optional<uint32_t> acquire_among(Size size, uint64_t slots);
  std::optional<uint32_t> acquire(Size size, const KeepWaiting& keep_waiting);
  void leave(uint32_t slot);
  void release(uint32_t slot);
  void finish(uint32_t slot, State outcome);

  // The exit callback frees these slots of this backend, since a FATAL error runs no destructors.
  static inline std::array<std::bitset<kSlots>, kMostCards> held_slots_;

  std::atomic<uint32_t> worker_ = 0;
  std::array<Pool, kPools> pools_;
  std::array<ConditionVariable, kSizes> freed_;
  std::atomic<Latch*> worker_latch_ = nullptr;
  std::array<Slot, kSlots> slots_{};
  alignas(Message) std::array<std::byte, kFirstByte[kSizes]> messages_;
};

// Returns whether the machine has enough cores for processes to wait for each other without
// sleeping.
bool may_spin();

}  // namespace gpuivfpq
