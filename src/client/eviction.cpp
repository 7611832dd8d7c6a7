#include "client/eviction.h"

#include <variant>

#include "client/backend_cache.h"
#include "client/message_buffer.h"
#include "client/routing.h"
#include "postgres/settings.h"

namespace gpuivfpq {
namespace {

constexpr size_t kMostIndexesRemembered = 1024;

}  // namespace

void evict_earlier_generations(const IndexFile& file) {
  Request request;
  request.operation = Operation::kEvictEarlier;
  request.key = file.key();
  for (Host* host : all_hosts()) {
    if (!host->running()) continue;
    message_buffer().reset(request);
    host->exchange(message_buffer());
  }
}

void evict_if_untrained(const IndexFile& file) {
  if (file.meta().trained() || file.meta().generation == kFirstGeneration ||
      settings().device() == DeviceChoice::kCpu)
    return;
  static BackendCache<std::monostate> evicted(kMostIndexesRemembered);
  if (evicted.find(file)) return;
  evict_earlier_generations(file);
  evicted.add(file, std::make_shared<std::monostate>(), 1);
}

}  // namespace gpuivfpq
