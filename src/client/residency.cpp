#include "client/residency.h"

#include "client/gpu_request.h"
#include "postgres/settings.h"

namespace gpuivfpq {
namespace {

constexpr std::chrono::seconds kCountsLifetime(1);
// A plan may not need the worker at all. So the planner waits only this long for it, and after
// waiting in vain does not ask for a while.
constexpr std::chrono::milliseconds kPlannerWait(50);
constexpr std::chrono::seconds kPlannerPause(5);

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
  static Time paused_until;
  if (now() < paused_until) return;
  Message& message = status_request(pg::file_name(file.relation()));
  if (host.exchange_until(message, now() + kPlannerWait)) {
    model.note_vector_counts(message.head<Reply>().vectors);
  } else {
    paused_until = now() + kPlannerPause;
  }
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
