#include "cache/service.h"

#include <algorithm>
#include <utility>

#include "cache/scan_cost.h"
#include "engine/error.h"

namespace gpuivfpq {
namespace {

// Work is counted in table lookups, of which a card does some 3e12 a second. A search counts
// as large if it exceeds one of the first two limits, or one of its queries the third.
constexpr double kSmallLookups = 1e9;
constexpr size_t kSmallQueries = 4;
constexpr uint32_t kSmallCandidates = 1024;
// The bus is some fifty times slower than the card's memory. From this share of host memory in the
// probes on, it sets the pace. Searches then run one batch at a time, so that batches grow, since a
// list crosses the bus only once for a whole batch.
constexpr float kStreamedShare = 0.04F;
// A batch is closed at this much work, when it would not fit in one piece, or once its queries have
// this many centroid distances together. The last two bound its scratch memory.
constexpr double kBatchLookups = 4e9;
constexpr size_t kBatchDistances = 4 << 20;
// A batch that reads host memory may be this many times as large.
constexpr size_t kStreamedBatchGrowth = 2;
// Only such a batch copies lists to the card. Other batches read too few to gain from it.
constexpr size_t kStagingBytes = 128 << 20;
// A vector scan gets cheaper for each query as its batch grows, so only these close that.
constexpr double kVectorScanRows = 48 << 20;
constexpr size_t kVectorScanQueries = 1024;
constexpr double kSimilarBatch = 0.75;
// Two batches with this much work together keep the card busy. Further searches then wait, and so
// gather into a larger batch, which reads the centroids only once.
constexpr double kBusyLookups = 1e9;
// A change to an index waits for the running piece, and small searches then wait for the change.
// So the pieces of large searches are short.
constexpr size_t kLargeScratchRows = 16 << 20;
constexpr size_t kReducedScratchRows = 1 << 20;  // for a card that is nearly full
// Getting memory from the driver is slow, and a search waits while its offer makes room in lists.
constexpr int kReservationsPerOffer = 2;
// Any client may send up to this many missing pages without waiting for the claim.
constexpr uint64_t kFewPages = 256;

}  // namespace

Service::Service(std::unique_ptr<Engine> engine, Answered answered, Cache::Log log)
    : engine_(std::move(engine)),
      answered_(std::move(answered)),
      cache_(*engine_, std::move(log)) {}

void Service::answer(Message& message, const Reply& reply) {
  message.reset(reply);
  answered_(message);
}

void Service::refuse(Message& message, const std::string& reason) {
  Reply reply;
  reply.outcome = Outcome::kRefused;
  reply.reason.set(reason);
  answer(message, reply);
}

void Service::cache_vectors(std::span<std::byte> messages) {
  caches_vectors_ = true;
  pinned_messages_ = engine_->pin(messages);
}

void Service::stop_streams() {
  for (StreamSlot& slot : stream_slots_) slot.stream.reset();
}

bool Service::try_engine_call(const CachedIndex& index, const std::function<void()>& call,
                              bool repeatable) {
  while (true) {
    try {
      call();
      return true;
    } catch (const EngineError& error) {
      if (error.kind() != EngineError::Kind::kOutOfMemory) throw;
      if (cache_.drop_all_vectors() && repeatable) continue;
      cache_.handle_out_of_memory(index, error.what());
      return false;
    }
  }
}

void Service::report_status(Message& message) {
  Reply reply;
  if (const CachedIndex* index = cache_.find_file(message.head<Request>().key)) {
    reply = index->describe(Outcome::kDone);
  }
  reply.total_bytes = cache_.card_bytes();
  if (message.head<Request>().key.file == 0) reply.free_bytes = engine_->free_bytes();
  answer(message, reply);
}

bool Service::update(CachedIndex& index, uint32_t role, const Message::Reader& changes) {
  const size_t before = index.held_bytes();
  const bool applied = try_engine_call(index, [&] {
    for (Message::Reader rest = changes; !rest.done();) {
      const auto& change = rest.item<Change>();
      index.apply(change, rest.array<std::byte>(change.size));
    }
  });
  if (!applied) cache_.give_up(index);
  return applied && (index.held_bytes() <= before || cache_.keep_within_budget(index, role));
}

// Vectors are never worth an eviction, so a full card only refuses them.
bool Service::reserve_vectors(CachedIndex& index, uint32_t list, bool urgent) {
  const size_t bytes = index.vectors().bytes_to_reserve(list);
  return bytes == 0 ||
         (cache_.make_room_for_vectors(index, bytes, urgent) &&
          unless_out_of_memory([&] { index.vectors().reserve(*index.resident(), list); }));
}

void Service::answer_reservation(Message& message, CachedIndex& index) {
  const uint32_t list = message.head<Request>().list;
  if (!reserve_vectors(index, list, true)) return refuse(message, "the GPU has no room for them");
  const std::span<const SlotState> slots = index.vectors().slots(list);
  Reply reply = index.describe(Outcome::kDone);
  reply.slots = std::min(slots.size(), Message::kResultBytes);
  message.reset(reply);
  message.append(slots.first(reply.slots));
  answered_(message);
}

// The sender still holds the snapshot under which it saw these rows, or else has only just left. So
// no page that names a later row in their slots can have arrived.
void Service::take_offer(Message& message, CachedIndex& index, Message::Reader& offers) {
  VectorCache& cache = index.vectors();
  std::vector<VectorUpload> taken;
  for (int reservations = kReservationsPerOffer; !offers.done();) {
    const VectorUpload offer = offers.offer(index.description());
    if (!cache.lacks(offer.slot)) continue;
    if (reservations > 0 && !cache.has_room(offer.slot))
      reservations = reserve_vectors(index, offer.slot.list, false) ? reservations - 1 : 0;
    if (cache.has_room(offer.slot)) taken.push_back(offer);
  }
  if (!unless_out_of_memory([&] { cache.put(*index.resident(), taken); })) taken.clear();
  if (taken.empty()) cache.note_useless_offer();
  Reply reply = index.describe(Outcome::kDone);
  reply.slots = taken.size();
  answer(message, reply);
}

void Service::accept(Message& message) {
  Message::Reader reader(message);
  const auto& request = reader.item<Request>();
  if (request.operation == Operation::kStatus) return report_status(message);
  if (request.operation == Operation::kEvictEarlier) {
    cache_.evict_earlier(request.key);
    return answer(message, {});
  }

  std::shared_ptr<CachedIndex> index = cache_.find(request.key);
  const auto needed = reader.array<Clock>(request.clocks);
  std::vector<EngineQuery> queries(request.queries);
  for (EngineQuery& query : queries) query = reader.query(request.description.shape);
  if (request.operation == Operation::kEncode) {
    if (!index || index->resident() == nullptr) return refuse(message, "the index is not resident");
    index->touch(request.role);
    encodes_.push_back({&message, std::move(index), std::move(queries)});
    return;
  }

  if (request.operation == Operation::kReserveVectors ||
      request.operation == Operation::kOfferVectors) {
    if (!caches_vectors_ || !index || index->pages_behind(needed) > 0) {
      return refuse(message, "the index is not resident in the GPU worker");
    }
    index->touch(request.role);
    return request.operation == Operation::kReserveVectors ? answer_reservation(message, *index)
                                                           : take_offer(message, *index, reader);
  }

  if (!index) index = cache_.admit(request);
  if (!index) return refuse(message, cache_.refusal());
  index->touch(request.role);
  if (!request.description.caches_vectors) index->release_vectors();
  if (request.cached_index_id == index->id() && !reader.done() &&
      !update(*index, request.role, reader)) {
    return refuse(message, cache_.refusal());
  }

  const uint64_t behind = index->pages_behind(needed);
  if (behind == 0) {
    index->release(request.client);
    if (request.operation == Operation::kSearch) {
      return enqueue(message, std::move(index), std::move(queries));
    }
    return answer(message, index->describe(Outcome::kDone));
  }
  const bool may_send = (!index->loading() && behind <= kFewPages) || index->claim(request.client);
  Reply reply = index->describe(may_send ? Outcome::kStale : Outcome::kLoading);
  reply.missing = std::min(1.0F, static_cast<float>(behind) / static_cast<float>(index->pages()));
  message.reset(reply);
  message.append(index->stripes());
  answered_(message);
}

// Cuts what the queries ask of cached vectors down to what there is, and places their values.
void Service::settle_vector_use(Job& job) const {
  VectorCache& cache = job.index->vectors();
  job.invites_vectors = caches_vectors_ &&
                        job.message->head<Request>().description.caches_vectors &&
                        !job.queries.front().refine && cache.invite_offer();
  std::byte* values = job.message->value_area();
  for (EngineQuery& query : job.queries) {
    VectorUse& use = query.vectors;
    // A client needs to know which rows are cached, so as to offer only the others.
    if (job.invites_vectors) use.rerank = 1;
    if (cache.counts().cached == 0) use = {};
    if (!cache.counts().are_most_cached()) use.scan = VectorScan::kNever;
    if (!pinned_messages_) use.values = 0;
    query.values = std::exchange(values, values + use.values * cache.format().returned_bytes());
  }
}

void Service::enqueue(Message& message, std::shared_ptr<CachedIndex> index,
                      std::vector<EngineQuery> queries) {
  const auto& request = message.head<Request>();
  const Shape& shape = request.description.shape;
  Job job{&message, std::move(index), std::move(queries)};
  ResidentIndex& resident = *job.index->resident();
  settle_vector_use(job);
  const VectorCounts& counts = job.index->vector_counts();
  const double rows_in_list = static_cast<double>(counts.cached + counts.missing) / shape.lists;
  uint32_t candidates = 0;
  for (EngineQuery& query : job.queries) {
    if (request.cursor_index_id != job.index->id()) query.from = {};
    const auto rows_in = [&](uint32_t lists) {
      return std::max<size_t>(resident.max_rows(lists), query.min_passing_rows);
    };
    job.lookups += static_cast<double>(rows_in(query.likely_probes())) * shape.subvectors;
    job.rows += rows_in(query.most_probes());
    job.probed +=
        std::max(rows_in_list * query.likely_probes(), static_cast<double>(query.min_passing_rows));
    candidates = std::max(candidates, query.count);
  }
  const bool has_large_queries =
      job.lookups > kSmallLookups * static_cast<double>(job.queries.size()) ||
      candidates > kSmallCandidates || job.vector_scan() == VectorScan::kPreferred;
  Kind kind = kSmall;
  if (!has_large_queries && !job.is_filtered() &&
      job.index->list_use().host_share() > kStreamedShare) {
    kind = kStreamed;
  } else if (has_large_queries || job.lookups > kSmallLookups ||
             job.queries.size() > kSmallQueries) {
    kind = kLarge;
  }
  waiting_[kind].push_back(std::move(job));
}

void Service::encode_waiting() {
  const std::shared_ptr<CachedIndex> index = encodes_.front().index;
  const Shape& shape = index->description().shape;
  std::vector<Message*> messages;
  std::vector<float> rows;
  std::erase_if(encodes_, [&](const Job& job) {
    if (job.index != index) return false;
    messages.push_back(job.message);
    const float* row = job.queries.front().vector;
    rows.insert(rows.end(), row, row + shape.padded());
    return true;
  });

  std::vector<Encoding> encodings(messages.size());
  std::vector<uint8_t> codes(messages.size() * shape.code_bytes());
  const bool encoded = try_engine_call(*index, [&] {
    index->resident()->encode(rows.data(), messages.size(), encodings.data(), codes.data());
  });
  for (size_t i = 0; i < messages.size(); ++i) {
    if (!encoded) {
      refuse(*messages[i], cache_.refusal());
      continue;
    }
    Reply reply = index->describe(Outcome::kDone);
    reply.encoding = encodings[i];
    messages[i]->reset(reply);
    messages[i]->append(std::span(codes).subspan(i * shape.code_bytes(), shape.code_bytes()));
    answered_(*messages[i]);
  }
}

// Returns whether every other stream for small searches runs a batch, with or without filters.
bool Service::others_all_run(const StreamSlot& slot, bool filtered) const {
  return std::ranges::all_of(stream_slots_, [&](const StreamSlot& other) {
    return &other == &slot || other.kind != kSmall ||
           (!other.jobs.empty() && other.jobs.front().is_filtered() == filtered);
  });
}

// Adds up the rows that are probed by those of the jobs which can share a batch with this one.
template <class Jobs>
double Service::probed_with(const Job& job, const Jobs& jobs) {
  double probed = 0;
  for (const Job& other : jobs) probed += other.batches_with(job) ? other.probed : 0;
  return probed;
}

KeySource Service::choose_source(const std::deque<Job>& waiting, const Job& first) {
  if (first.vector_scan() == VectorScan::kNever) return KeySource::kCodes;
  const VectorCounts& counts = first.index->vector_counts();
  const double probed = probed_with(first, waiting);
  if (first.vector_scan() == VectorScan::kIfCheaper &&
      !vector_scan_pays(first.index->description().shape, counts,
                        std::min(probed, std::max(kVectorScanRows, first.probed)))) {
    return KeySource::kCodes;
  }
  return counts.missing == 0 ? KeySource::kVectors : KeySource::kVectorsAndCodes;
}

// Large batches run one at a time, and so grow while they wait. But a vector scan that is about as
// large as the one that runs may join it, which keeps the card busy while the host answers.
bool Service::may_start_large(const Job& job) const {
  const auto running = std::ranges::find_if(stream_slots_, [](const StreamSlot& slot) {
    return slot.kind == kLarge && !slot.jobs.empty();
  });
  return running == stream_slots_.end() ||
         (running->source != KeySource::kCodes && job.batches_with(running->jobs.front()) &&
          probed_with(job, waiting_[kLarge]) >= kSimilarBatch * probed_with(job, running->jobs) &&
          choose_source(waiting_[kLarge], job) != KeySource::kCodes);
}

// A filtered search may turn out to read the whole index at a low priority, so those never take
// every stream for small searches.
bool Service::may_start(const StreamSlot& slot, const Job& job) const {
  if (slot.kind == kLarge) return may_start_large(job);
  if (slot.kind == kStreamed) {
    return gatherer_.may_start(job.index->id(), waiting_[kStreamed].size(), now());
  }
  return !job.is_filtered() || !others_all_run(slot, true);
}

// While the other streams keep the card busy, waiting searches gather until they fill a batch.
bool Service::gathers_small(const StreamSlot& slot) const {
  if (slot.kind != kSmall || !others_all_run(slot, false)) return false;
  double running_lookups = 0;
  for (const StreamSlot& other : stream_slots_) {
    if (other.kind != kSmall) continue;
    for (const Job& job : other.jobs) running_lookups += job.lookups;
  }
  double lookups = 0;
  size_t rows = 0;
  for (const Job& job : waiting_[kSmall]) {
    lookups += job.lookups;
    rows += job.rows;
  }
  return running_lookups >= kBusyLookups && lookups < kBatchLookups &&
         rows < StreamOptions().scratch_rows;
}

// Starts the oldest waiting search, in one batch with others that can share its launches.
void Service::start(StreamSlot& slot) {
  std::deque<Job>& waiting = waiting_[slot.kind];
  if (gathers_small(slot)) return;
  // No large search overtakes another, so none waits for ever.
  const auto eligible =
      slot.kind == kLarge && !waiting.empty() ? waiting.begin() + 1 : waiting.end();
  const auto oldest =
      std::find_if(waiting.begin(), eligible, [&](const Job& job) { return may_start(slot, job); });
  if (oldest == eligible) return;
  const Job first = *oldest;
  const std::shared_ptr<CachedIndex>& index = first.index;
  const Shape& shape = index->description().shape;
  slot.source = choose_source(waiting, first);
  const size_t growth = slot.kind == kStreamed ? kStreamedBatchGrowth : 1;
  const size_t most_queries = growth * kBatchDistances / shape.lists;
  const size_t scratch_rows =
      slot.kind == kLarge ? kLargeScratchRows : growth * StreamOptions().scratch_rows;
  std::vector<EngineQuery> queries;
  double lookups = 0;
  double probed = 0;
  size_t rows = 0;
  const auto has_room_for = [&](const Job& job) {
    const size_t size = queries.size() + job.queries.size();
    if (size > most_queries) return false;
    if (slot.kind == kStreamed) return probed + job.probed <= static_cast<double>(scratch_rows);
    return slot.source == KeySource::kCodes
               ? lookups + job.lookups <= kBatchLookups && rows + job.rows <= scratch_rows
               : probed + job.probed <= kVectorScanRows && size <= kVectorScanQueries;
  };
  std::erase_if(waiting, [&](const Job& job) {
    if (!job.batches_with(first) || !(queries.empty() || has_room_for(job))) return false;
    slot.jobs.push_back(job);
    queries.insert(queries.end(), job.queries.begin(), job.queries.end());
    lookups += job.lookups;
    probed += job.probed;
    rows += job.rows;
    return true;
  });
  if (slot.kind == kStreamed) gatherer_.note_start(waiting.empty(), now());

  const StreamPriority priority =
      slot.kind == kSmall ? StreamPriority::kHigh : StreamPriority::kLow;
  const auto try_start = [&](const StreamOptions& options) {
    return try_engine_call(*index, [&] {
      if (!slot.stream) slot.stream = engine_->search_stream(options);
      // The vectors may just have been dropped to make room.
      if (slot.source == KeySource::kVectors && index->vector_counts().missing > 0)
        slot.source = KeySource::kVectorsAndCodes;
      slot.stream->start(*index->resident(), queries, slot.source);
    });
  };
  if (try_start({priority, scratch_rows, slot.kind == kStreamed ? kStagingBytes : 0})) return;
  slot.stream.reset();
  release_idle_streams();
  short_of_memory_ = true;
  if (!try_start({priority, kReducedScratchRows})) fail(slot);
}

void Service::fail(StreamSlot& slot) {
  slot.stream.reset();
  for (const Job& job : std::exchange(slot.jobs, {})) refuse(*job.message, cache_.refusal());
}

void Service::release_idle_streams() {
  for (StreamSlot& slot : stream_slots_) {
    if (slot.jobs.empty()) slot.stream.reset();
  }
}

void Service::finish(StreamSlot& slot) {
  if (slot.kind == kStreamed) {
    gatherer_.note_end(slot.jobs.front().index->id(), slot.jobs.size() + waiting_[kStreamed].size(),
                       now());
  }
  size_t query = 0;
  for (const Job& job : slot.jobs) {
    Reply reply = job.index->describe(Outcome::kDone);
    reply.scanned_vectors = slot.source != KeySource::kCodes;
    reply.invites_vectors = job.invites_vectors;
    for (const EngineQuery& each : job.queries) {
      reply.value_area_bytes +=
          each.vectors.values * job.index->vectors().format().returned_bytes();
    }
    job.message->reset(reply);
    job.message->skip(reply.value_area_bytes);
    for (const EngineQuery& each : job.queries) {
      const std::span<const Candidate> candidates = slot.stream->result(query);
      const ResultHeader found{static_cast<uint32_t>(candidates.size()), each.vectors.values,
                               slot.stream->counts(query++)};
      job.index->note_search(found.counts.lists);
      job.message->append(std::span(&found, 1));
      job.message->append(candidates);
    }
    answered_(*job.message);
  }
  slot.jobs.clear();
}

void Service::advance() {
  for (StreamSlot& slot : stream_slots_) {
    if (slot.jobs.empty()) continue;
    bool finished = false;
    if (!try_engine_call(
            *slot.jobs.front().index, [&] { finished = slot.stream->finished(); }, false)) {
      fail(slot);
    } else if (finished) {
      finish(slot);
    }
  }
  for (StreamSlot& slot : stream_slots_) {
    if (slot.jobs.empty()) start(slot);
  }
  if (!encodes_.empty()) encode_waiting();
}

bool Service::busy() const {
  return !encodes_.empty() ||
         std::ranges::any_of(waiting_, [](const std::deque<Job>& jobs) { return !jobs.empty(); }) ||
         std::ranges::any_of(stream_slots_,
                             [](const StreamSlot& slot) { return !slot.jobs.empty(); });
}

void Service::sweep() {
  cache_.sweep();
  // A stream with reduced scratch memory gets another chance at the usual amount.
  if (cache_.empty() || short_of_memory_) release_idle_streams();
  short_of_memory_ = short_of_memory_ && busy();
}

}  // namespace gpuivfpq
