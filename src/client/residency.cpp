#include "client/residency.h"

#include <variant>
#include <vector>

#include "client/backend_cache.h"
#include "client/gpu_request.h"
#include "ipc/cards.h"
#include "postgres/settings.h"

namespace gpuivfpq {
namespace {

constexpr std::chrono::seconds kCountsLifetime(1);
// Neither a plan nor an untrained index depends on the worker. So a backend waits only this long on
// their behalf, and after waiting in vain does not ask for a while.
constexpr std::chrono::milliseconds kBriefWait(50);
constexpr std::chrono::seconds kPauseAfterWait(5);
constexpr size_t kMostEvictionsRemembered = 1024;

// Returns whether the host has answered.
bool exchange_briefly(Host& host, Message& message) {
  static Time paused_until;
  if (now() < paused_until) return false;
  if (host.exchange_until(message, now() + kBriefWait)) return true;
  paused_until = now() + kPauseAfterWait;
  return false;
}

std::vector<Host*> all_hosts() {
  std::vector<Host*> hosts;
  hosts.reserve(worker_count() + 1);
  for (uint32_t worker = 0; worker < worker_count(); ++worker)
    hosts.push_back(&shared_host(worker));
  hosts.push_back(&local_host());
  return hosts;
}

Message& status_request(const pg::FileName& file) {
  Request request;
  request.key.database = MyDatabaseId;
  request.key.tablespace = file.tablespace;
  request.key.file = file.number;
  Message& message = message_buffer();
  message.reset(request);
  return message;
}

void refresh_vector_counts(const IndexFile& file, Model& model) {
  Host& host = host_for(file);
  if (!host.running()) return model.note_vector_counts({});
  Message& message = status_request(pg::file_name(file.relation()));
  if (exchange_briefly(host, message)) model.note_vector_counts(message.head<Reply>().vectors);
}

}  // namespace

uint64_t prewarm(const OpenIndex& index) {
  std::string reason = "gpuivfpq.device is cpu";
  if (settings().device() != DeviceChoice::kCpu) {
    Request request;
    request.operation = Operation::kUpdate;
    GpuRequest load(index, request, {}, std::nullopt);
    if (const std::optional<Reply> reply = load.run()) return reply->bytes;
    reason = load.reason();
  }
  if (settings().device() == DeviceChoice::kGpu) fail_without_gpu(reason);
  pg::report(NOTICE, format("index \"%s\" was not loaded: %s", index.file.name(), reason.c_str()));
  return 0;
}

void evict_if_untrained(const IndexFile& file) {
  if (file.meta().trained() || file.meta().generation == kFirstGeneration) return;
  static BackendCache<std::monostate> evicted(kMostEvictionsRemembered);
  if (evicted.find(file)) return;
  Request request;
  request.operation = Operation::kEvictEarlier;
  request.key = file.key();
  bool all_answered = true;
  for (Host* host : all_hosts()) {
    if (!host->running()) continue;
    message_buffer().reset(request);
    all_answered &= exchange_briefly(*host, message_buffer());
  }
  if (all_answered) evicted.add(file, std::make_shared<std::monostate>(), 1);
}

Residency residency(const pg::FileName& file, std::optional<int> card) {
  Residency total;
  for (Host* host : all_hosts()) {
    const std::optional<Card> own = host->card();
    if (!own || own->number != card.value_or(own->number)) continue;
    Message& message = status_request(file);
    if (!host->exchange(message)) continue;
    const Reply& reply = message.head<Reply>();
    total.index_bytes += reply.bytes;
    total.host_bytes += reply.host_bytes;
    if (reply.bytes > 0) total.cards.insert(own->number);
    const uint64_t vector_bytes = total.vectors.bytes + reply.vectors.bytes;
    if (reply.vectors.cached > total.vectors.cached) total.vectors = reply.vectors;
    total.vectors.bytes = vector_bytes;
    total.total_bytes += reply.total_bytes;
    total.free_bytes = reply.free_bytes;
  }
  return total;
}

bool may_cache_vectors(const IndexFile& file, const Model& model) {
  return model.caching().enabled && settings().device() != DeviceChoice::kCpu &&
         !is_served_locally(file);
}

double uncached_share(const IndexFile& file, Model& model) {
  if (!may_cache_vectors(file, model)) return 1;
  if (now() > model.vector_counts_time() + kCountsLifetime) refresh_vector_counts(file, model);
  return model.vector_counts().value_or(VectorCounts()).missing_share();
}

}  // namespace gpuivfpq
