#include "ipc/queue.h"

#include <sched.h>

#include <algorithm>
#include <bit>
#include <chrono>
#include <new>
#include <optional>
#include <utility>

#include "cache/time.h"
#include "engine/threads.h"
#include "ipc/control.h"
#include "postgres/guard.h"
#include "postgres/wait_event.h"

namespace gpuivfpq {
namespace {

// A backend stays awake this long for a reply. Most searches take less, and sleeping and waking
// would add a good part of their time.
constexpr std::chrono::microseconds kSpin(400);
constexpr long kRecheckMilliseconds = 100;

constexpr uint64_t kAllSlots = ~uint64_t{0};

}  // namespace

bool may_spin() { return usable_cores() >= 4; }

Queue::Queue() {
  for (ConditionVariable& freed : freed_) ConditionVariableInit(&freed);
  pools_.back().free = bit(kSlots) - 1;
}

Queue& Queue::attach(uint32_t worker) {
  static std::array<Queue*, kMostCards> queues{};
  Queue*& queue = queues[worker];
  if (queue == nullptr) {
    queue = static_cast<Queue*>(attach_segment(
        control().workers[worker].queue, sizeof(Queue), [](void* memory) { new (memory) Queue; },
        leave_all));
    queue->worker_ = worker;
  }
  return *queue;
}

Queue::Size Queue::size_for(const Message& request) {
  if (request.footprint() <= kSlotBytes[kSmall]) return kSmall;
  return request.footprint() <= kSlotBytes[kMedium] ? kMedium : kLarge;
}

Queue::Size Queue::size_of(uint32_t slot) {
  if (slot < kFirstSlot[kMedium]) return kSmall;
  return slot < kFirstSlot[kLarge] ? kMedium : kLarge;
}

Message& Queue::message_in(uint32_t slot) {
  const Size size = size_of(slot);
  const size_t offset = kFirstByte[size] + (slot - kFirstSlot[size]) * kSlotBytes[size];
  return *reinterpret_cast<Message*>(&messages_[offset]);
}

// A small message may take a medium slot too. Large slots are few, and so are kept for those that
// need them.
std::optional<uint32_t> Queue::acquire_among(Size size, uint64_t slots) {
  const uint32_t end = size == kLarge ? kPools : kFirstSlot[kLarge] / kPoolSlots;
  for (uint32_t pool = kFirstSlot[size] / kPoolSlots; pool < end; ++pool) {
    std::atomic<uint64_t>& free_slots = pools_[pool].free;
    for (uint64_t free = free_slots; (free & slots) != 0;) {
      const auto lowest = static_cast<uint32_t>(std::countr_zero(free & slots));
      if (free_slots.compare_exchange_weak(free, free & ~bit(lowest)))
        return pool * kPoolSlots + lowest;
    }
  }
  return std::nullopt;
}

std::optional<uint32_t> Queue::try_acquire(const Message& request) {
  return acquire_among(size_for(request), kHoldableSlots);
}

std::optional<uint32_t> Queue::acquire(Size size, const KeepWaiting& keep_waiting) {
  std::optional<uint32_t> slot = acquire_among(size, kAllSlots);
  if (slot) return slot;
  while (!slot && keep_waiting()) {
    pg::call([&] {
      ConditionVariableTimedSleep(&freed_[size], kRecheckMilliseconds, pg::current_wait_event());
    });
    slot = acquire_among(size, kAllSlots);
  }
  ConditionVariableCancelSleep();
  return slot;
}

void Queue::release(uint32_t slot) {
  pool_of(slot).free |= bit(slot);
  ConditionVariableSignal(&freed_[size_of(slot)]);
}

void Queue::leave(uint32_t slot) {
  held_slots_[worker_].reset(slot);
  if (slots_[slot].state.exchange(State::kAbandoned) != State::kRunning) release(slot);
}

void Queue::leave_all(dsm_segment* segment, Datum /*argument*/) {
  Queue& queue = *static_cast<Queue*>(dsm_segment_address(segment));
  for (uint32_t slot = 0; slot < kSlots; ++slot) {
    if (held_slots_[queue.worker_][slot]) queue.leave(slot);
  }
}

Queue::Submission::Submission(Queue& queue, uint32_t slot, const Message& request)
    : queue_(queue), slot_(slot) {
  held_slots_[queue.worker_].set(slot);
  queue.message_in(slot).copy_from(request);
  queue.slots_[slot].latch = MyLatch;
  queue.slots_[slot].state = State::kSubmitted;
  queue.pool_of(slot).submitted |= bit(slot);
  queue.wake_worker();
}

Queue::Submission::~Submission() { queue_.leave(slot_); }

bool Queue::Submission::wait(Message& reply, const KeepWaiting& keep_waiting) const {
  const Slot& slot = queue_.slots_[slot_];
  if (may_spin()) {
    // Yielding returns at once on an idle machine, and on a busy one gives the core to real work.
    const Time until = now() + kSpin;
    while (!slot.finished() && now() < until) sched_yield();
  }
  while (!slot.finished() && keep_waiting()) pg::sleep(kRecheckMilliseconds);
  if (slot.state != State::kAnswered) return false;
  reply.copy_from(queue_.message_in(slot_));
  return true;
}

bool Queue::exchange(Message& message, const KeepWaiting& keep_waiting) {
  const std::optional<uint32_t> slot = acquire(size_for(message), keep_waiting);
  return slot && Submission(*this, *slot, message).wait(message, keep_waiting);
}

uint32_t Queue::length() const {
  return std::ranges::count_if(slots_, [](const Slot& slot) {
    const State state = slot.state;
    return state == State::kSubmitted || state == State::kRunning;
  });
}

void Queue::open() { worker_latch_ = MyLatch; }

bool Queue::has_work() const {
  return std::ranges::any_of(pools_, [](const Pool& pool) { return pool.submitted != 0; });
}

void Queue::take(const std::function<void(Message&)>& accept) {
  for (uint32_t number = 0; number < kPools; ++number) {
    Pool& pool = pools_[number];
    if (pool.submitted == 0) continue;
    for (uint64_t slots = pool.submitted.exchange(0); slots != 0; slots &= slots - 1) {
      const uint32_t slot = number * kPoolSlots + std::countr_zero(slots);
      State submitted = State::kSubmitted;
      if (!slots_[slot].state.compare_exchange_strong(submitted, State::kRunning)) continue;
      pool.running |= bit(slot);
      accept(message_in(slot));
    }
  }
}

void Queue::finish(uint32_t slot, State outcome) {
  pool_of(slot).running &= ~bit(slot);
  Latch* latch = slots_[slot].latch;
  if (slots_[slot].state.exchange(outcome) == State::kAbandoned) {
    release(slot);
  } else {
    SetLatch(latch);
  }
}

void Queue::answer(Message& message) {
  const size_t offset = reinterpret_cast<std::byte*>(&message) - messages_.data();
  const size_t size = std::ranges::upper_bound(kFirstByte, offset) - kFirstByte.begin() - 1;
  finish(kFirstSlot[size] + (offset - kFirstByte[size]) / kSlotBytes[size], State::kAnswered);
}

void Queue::close() {
  for (uint32_t slot = 0; slot < kSlots; ++slot) {
    State submitted = State::kSubmitted;
    if (slots_[slot].state.compare_exchange_strong(submitted, State::kRunning) ||
        (pool_of(slot).running & bit(slot)) != 0) {
      finish(slot, State::kFailed);
    }
  }
}

}  // namespace gpuivfpq
