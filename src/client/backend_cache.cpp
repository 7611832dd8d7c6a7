#include "client/backend_cache.h"

extern "C" {
#include <utils/inval.h>
}

namespace gpuivfpq {
namespace {

std::vector<std::function<void(Oid)>> listeners;

void tell_listeners(Datum /*argument*/, Oid relation) {
  for (const auto& listener : listeners) listener(relation);
}

}  // namespace

// PostgreSQL has room for only ten such callbacks, so all caches share one.
void on_relcache_invalidation(std::function<void(Oid)> listener) {
  if (listeners.empty()) pg::call([] { CacheRegisterRelcacheCallback(tell_listeners, 0); });
  listeners.push_back(std::move(listener));
}

}  // namespace gpuivfpq
