// Answers messages with one engine. It runs in the shared worker, or in a backend that has its own
// GPU context.
//
// If the engine runs out of memory, the requests concerned are refused. Any other EngineError
// passes to the caller, who must then destroy the service; unanswered messages stay unanswered.
#pragma once

#include <array>
#include <deque>
#include <functional>
#include <memory>
#include <vector>

#include "cache/batch_gatherer.h"
#include "cache/cache.h"

namespace gpuivfpq {

class Service {
 public:
  // Called once the reply has replaced the request.
  using Answered = std::function<void(Message&)>;

  Service(std::unique_ptr<Engine> engine, Answered answered, Cache::Log log);

  void set_limits(MemoryLimits limits) { cache_.set_limits(limits); }
  // Without this call, the service caches no vector. Every message must then lie in this memory.
  void cache_vectors(std::span<std::byte> messages);
  // Waits until the engine has stopped writing to messages. No other call may follow.
  void stop_streams();

  // Takes a request, which must stay in place until it is answered.
  void accept(Message& message);
  // Answers the batches that have finished, and starts waiting work on the streams that are free.
  void advance();
  bool busy() const;

  // Frees the memory of dropped indexes, and brings hot lists to the card.
  void sweep();
  const Cache& cache() const { return cache_; }

 private:
  struct Job {
    Message* message;
    std::shared_ptr<CachedIndex> index;
    std::vector<EngineQuery> queries;
    double lookups = 0;  // an estimate of its work
    size_t rows = 0;     // the scratch memory that it may need
    double probed = 0;   // the rows that its queries are likely to probe, added up
    bool invites_vectors = false;

    bool is_filtered() const { return !queries.front().filter.empty(); }
    VectorScan vector_scan() const { return queries.front().vectors.scan; }
    bool batches_with(const Job& other) const {
      return index == other.index && queries.front().batches_with(other.queries.front());
    }
  };

  // Each kind of search has a queue and streams of its own, so that no other delays a small one.
  // The third kind reads much of its codes from host memory.
  enum Kind : size_t { kSmall, kLarge, kStreamed, kKinds };

  struct StreamSlot {
    Kind kind;
    // The jobs outlive the stream, which may still be reading their index.
    std::vector<Job> jobs;
    std::unique_ptr<SearchStream> stream;
    KeySource source = KeySource::kCodes;
  };

  void answer(Message& message, const Reply& reply);
  void refuse(Message& message, const std::string& reason);
  void report_status(Message& message);
  bool update(CachedIndex& index, uint32_t role, const Message::Reader& changes);
  bool reserve_vectors(CachedIndex& index, uint32_t list, bool urgent);
  void answer_reservation(Message& message, CachedIndex& index);
  void take_offer(Message& message, CachedIndex& index, Message::Reader& offers);
  void settle_vector_use(Job& job) const;
  void enqueue(Message& message, std::shared_ptr<CachedIndex> index,
               std::vector<EngineQuery> queries);
  void encode_waiting();
  bool others_all_run(const StreamSlot& slot, bool filtered) const;
  bool gathers_small(const StreamSlot& slot) const;
  bool may_start_large(const Job& job) const;
  template <class Jobs>
  static double probed_with(const Job& job, const Jobs& jobs);
  static KeySource choose_source(const std::deque<Job>& waiting, const Job& first);
  bool may_start(const StreamSlot& slot, const Job& job) const;
  void start(StreamSlot& slot);
  void finish(StreamSlot& slot);
  void fail(StreamSlot& slot);
  void release_idle_streams();
  // Runs an engine call. If memory runs out, it drops the cached vectors, and runs a `repeatable`
  // call again. Failing that, it evicts other indexes that are idle, and returns false.
  bool try_engine_call(const CachedIndex& index, const std::function<void()>& call,
                       bool repeatable = true);

  std::unique_ptr<Engine> engine_;
  Answered answered_;
  Cache cache_;
  bool caches_vectors_ = false;
  std::shared_ptr<void> pinned_messages_;  // without this, no search returns values
  std::deque<Job> encodes_;
  std::array<std::deque<Job>, kKinds> waiting_;
  BatchGatherer gatherer_;        // for kStreamed
  bool short_of_memory_ = false;  // whether a stream may have reduced scratch memory
  std::array<StreamSlot, 6> stream_slots_ = {{{kSmall, {}, {}},
                                              {kSmall, {}, {}},
                                              {kSmall, {}, {}},
                                              {kLarge, {}, {}},
                                              {kLarge, {}, {}},
                                              {kStreamed, {}, {}}}};
};

}  // namespace gpuivfpq
