#include "cache/service.h"

#include <algorithm>
#include <utility>

#include "engine/error.h"

namespace gpuivfpq {
namespace {

// Work is counted in table lookups, of which a card does some 3e12 a second. A search counts
// as large if it exceeds either of these limits.
constexpr double kSmallLookups = 1e9;
constexpr uint32_t kSmallCandidates = 1024;
// A batch is closed at this much work, when it would not fit in one piece, or once its queries have
// this many centroid distances together. The last two bound its scratch memory.
constexpr double kBatchLookups = 4e9;
constexpr size_t kBatchDistances = 4 << 20;
// Two batches with this much work together keep the card busy. Further searches then wait, and so
// gather into a larger batch, which reads the centroids only once.
constexpr double kBusyLookups = 1e9;
// A change to an index waits for the running piece, and small searches then wait for the change.
// So the pieces of large searches are short.
constexpr size_t kLargeScratchRows = 16 << 20;
constexpr size_t kReducedScratchRows = 1 << 20;  // for a card that is nearly full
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

bool Service::try_engine_call(const CachedIndex& index, const std::function<void()>& call) {
  try {
    call();
    return true;
  } catch (const EngineError& error) {
    if (error.kind() != EngineError::Kind::kOutOfMemory) throw;
    cache_.handle_out_of_memory(index, error.what());
    return false;
  }
}

void Service::report_status(Message& message) {
  Reply reply;
  reply.bytes = cache_.file_bytes(message.head<Request>().key);
  reply.total_bytes = cache_.used();
  reply.free_bytes = engine_->free_bytes();
  answer(message, reply);
}

bool Service::update(CachedIndex& index, Message::Reader& changes) {
  const size_t before = index.bytes();
  const bool applied = try_engine_call(index, [&] {
    while (!changes.done()) {
      const auto& change = changes.item<Change>();
      index.apply(change, changes.array<std::byte>(change.size));
    }
  });
  if (!applied) cache_.give_up(index);
  return applied && (index.bytes() <= before || cache_.keep_within_budget(index));
}

void Service::accept(Message& message) {
  Message::Reader reader(message);
  const auto& request = reader.item<Request>();
  if (request.operation == Operation::kStatus) return report_status(message);

  std::shared_ptr<CachedIndex> index = cache_.find(request.key);
  const auto needed = reader.array<Clock>(request.clocks);
  std::vector<EngineQuery> queries(request.queries);
  for (EngineQuery& query : queries) query = reader.query(request.description.shape);
  if (request.operation == Operation::kEncode) {
    if (!index || index->resident() == nullptr) return refuse(message, "the index is not resident");
    index->touch();
    encodes_.push_back({&message, std::move(index), std::move(queries)});
    return;
  }

  if (!index) index = cache_.admit(request);
  if (!index) return refuse(message, cache_.refusal());
  index->touch();
  if (request.cached_index_id == index->id() && !reader.done() && !update(*index, reader)) {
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

void Service::enqueue(Message& message, std::shared_ptr<CachedIndex> index,
                      std::vector<EngineQuery> queries) {
  const auto& request = message.head<Request>();
  const Shape& shape = request.description.shape;
  Job job{&message, std::move(index), std::move(queries)};
  ResidentIndex& resident = *job.index->resident();
  size_t candidates = 0;
  for (EngineQuery& query : job.queries) {
    if (request.cursor_index_id != job.index->id()) query.from = {};
    const auto rows_in = [&](uint32_t lists) {
      return std::max<size_t>(resident.max_rows(lists), query.min_passing_rows);
    };
    job.lookups += static_cast<double>(rows_in(query.likely_probes())) * shape.subvectors;
    job.rows += rows_in(query.most_probes());
    candidates += query.count;
  }
  const bool large = job.lookups > kSmallLookups || candidates > kSmallCandidates;
  (large ? large_ : small_).push_back(std::move(job));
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

// Counts the batches of small searches, with or without filters, that run on the other streams.
size_t Service::other_small_batches(const StreamSlot& slot, bool filtered) const {
  return std::ranges::count_if(stream_slots_, [&](const StreamSlot& other) {
    return &other != &slot && other.priority == StreamPriority::kHigh && !other.jobs.empty() &&
           other.jobs.front().is_filtered() == filtered;
  });
}

// The last free stream for small searches is held back in two cases. A filtered search may turn out
// to read the whole index at a low priority, so those never take every stream. And while the other
// streams keep the card busy, waiting searches gather into a larger batch.
bool Service::may_start(const StreamSlot& slot, const Job& job) const {
  if (slot.priority == StreamPriority::kLow) return true;
  const size_t others = stream_slots_.size() - 2;
  if (job.is_filtered() && other_small_batches(slot, true) == others) return false;
  if (other_small_batches(slot, false) < others) return true;
  double lookups = 0;
  for (const StreamSlot& other : stream_slots_) {
    if (other.priority == StreamPriority::kLow) continue;
    for (const Job& running : other.jobs) lookups += running.lookups;
  }
  return lookups < kBusyLookups;
}

// Starts the oldest waiting search, in one batch with others that can share its launches.
void Service::start(StreamSlot& slot) {
  std::deque<Job>& waiting = slot.priority == StreamPriority::kLow ? large_ : small_;
  const auto oldest =
      std::ranges::find_if(waiting, [&](const Job& job) { return may_start(slot, job); });
  if (oldest == waiting.end()) return;
  const std::shared_ptr<CachedIndex> index = oldest->index;
  const EngineQuery first = oldest->queries.front();
  const Shape& shape = index->description().shape;
  const size_t most_queries = kBatchDistances / shape.lists;
  const size_t scratch_rows =
      slot.priority == StreamPriority::kLow ? kLargeScratchRows : StreamOptions().scratch_rows;
  std::vector<EngineQuery> queries;
  double lookups = 0;
  size_t rows = 0;
  std::erase_if(waiting, [&](const Job& job) {
    const bool full = !queries.empty() &&
                      (lookups + job.lookups > kBatchLookups || rows + job.rows > scratch_rows ||
                       queries.size() + job.queries.size() > most_queries);
    if (full || job.index != index || !job.queries.front().batches_with(first)) return false;
    slot.jobs.push_back(job);
    queries.insert(queries.end(), job.queries.begin(), job.queries.end());
    lookups += job.lookups;
    rows += job.rows;
    return true;
  });

  const auto try_start = [&](size_t scratch) {
    return try_engine_call(*index, [&] {
      if (!slot.stream) slot.stream = engine_->search_stream({slot.priority, scratch});
      slot.stream->start(*index->resident(), queries);
    });
  };
  if (try_start(scratch_rows)) return;
  slot.stream.reset();
  release_idle_streams();
  short_of_memory_ = true;
  if (!try_start(kReducedScratchRows)) fail(slot);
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
  size_t query = 0;
  for (const Job& job : slot.jobs) {
    job.message->reset(job.index->describe(Outcome::kDone));
    for (const size_t end = query + job.queries.size(); query < end; ++query) {
      const std::span<const Candidate> candidates = slot.stream->result(query);
      const ResultHeader found{candidates.size(), slot.stream->counts(query)};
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
    if (!try_engine_call(*slot.jobs.front().index, [&] { finished = slot.stream->finished(); })) {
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
  return !encodes_.empty() || !small_.empty() || !large_.empty() ||
         std::any_of(stream_slots_.begin(), stream_slots_.end(),
                     [](const StreamSlot& slot) { return !slot.jobs.empty(); });
}

void Service::sweep() {
  cache_.sweep();
  // A stream with reduced scratch memory gets another chance at the usual amount.
  if (cache_.empty() || short_of_memory_) release_idle_streams();
  short_of_memory_ = short_of_memory_ && busy();
}

}  // namespace gpuivfpq
