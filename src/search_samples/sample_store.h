// The shared memory in which sampled searches wait for the watcher. It also holds the watcher's
// progress, so the watcher may exit between any two steps, and its successor carries on.
#pragma once

#include <array>
#include <atomic>
#include <span>

#include "cache/time.h"
#include "search_samples/reservoir.h"
#include "search_samples/sample.h"

namespace gpuivfpq {

// Names an index as it was when it was searched.
struct SampledIndex {
  Oid database;
  Oid table;
  Oid index;
  uint32_t dimensions;
  uint64_t nonce;  // changes with every rewrite of the table, which gives its rows new TIDs

  uint64_t key() const {
    return nonce ^ (uint64_t{database} << 32 | index) ^ uint64_t { dimensions } << 48;
  }
};

// The samples that are checked together: one scan of the table finds the nearest rows of them all,
// and then each is repeated.
struct Pass {
  struct Member {
    dsa_pointer sample;
    double weight;  // the number of searches that it stands for
  };

  std::array<Member, Reservoir::kCapacity> members;  // in random order
  uint32_t size = 0;                                 // 0 between passes
  BlockNumber next_block = 0;
  BlockNumber end_block = InvalidBlockNumber;
  uint32_t repeated = 0;  // the number of members that have been repeated
  Time began;

  bool scanned() const { return next_block >= end_block; }
};

// Backends change a slot only under the store's lock. They leave its index as it is while it has
// samples, so the watcher may read that, and use `pass` and `schedule`, without the lock.
struct SampleSlot {
  SampledIndex index;
  Oid database_tablespace;

  Reservoir waiting;
  Time first_sampled;  // these two are for the waiting samples
  Time last_sampled;

  Pass pass;
  struct Schedule {
    Time not_before;
    int unfinished_steps = 0;  // in a row; a step that fails ends the watcher
    Time last_pass_ended;
    Time::duration last_pass_took{};
  } schedule;

  bool has_samples() const { return pass.size > 0 || !waiting.entries().empty(); }
};

class SampleStore {
 public:
  // Returns null until the watcher has called create(). So no search fails for want of memory here.
  static SampleStore* attach();
  static SampleStore& create();

  // These two are for backends. The first takes no lock, and writes nothing.
  bool admits(const SampledIndex& index, Oid role, double priority) const;
  // Drops the sample if there is no room for it.
  void add(const SampledIndex& index, Oid role, double priority, const SearchParameters& parameters,
           std::span<const Interval> filter, std::span<const char> query);

  // The rest is for the watcher.
  LWLock& lock() { return lock_; }
  std::span<SampleSlot> slots() { return slots_; }
  // Makes the slot's waiting samples the members of a new pass.
  void begin_pass(SampleSlot& slot);
  Sample& sample(const Pass::Member& member);
  void end_pass(SampleSlot& slot);
  // Frees all of the slot's samples.
  void discard(SampleSlot& slot);

 private:
  static constexpr size_t kSlots = 32;
  static constexpr size_t kAreaBytes = size_t{8} << 20;

  static void initialize(void* memory);
  dsa_area* area();
  bool refused_within(Time::duration time) const;
  size_t find(const SampledIndex& index) const;
  SampleSlot* find_or_take(const SampledIndex& index);
  size_t bytes_for_a_reservoir() const;
  void free_sample(dsa_pointer sample);
  void free_pass(SampleSlot& slot);
  void free_waiting(SampleSlot& slot);

  LWLock lock_;
  std::array<std::atomic<uint64_t>, kSlots> keys_{};  // SampledIndex::key() of each slot
  std::atomic<bool> all_taken_ = false;               // set only while every slot has samples
  std::atomic<Time> last_refusal_{};                  // when an index last found them all taken
  std::array<SampleSlot, kSlots> slots_{};
  alignas(64) std::array<std::byte, kAreaBytes> area_;  // a DSA area that never grows
};

}  // namespace gpuivfpq
