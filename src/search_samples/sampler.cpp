#include "search_samples/sampler.h"

#include "ipc/control.h"
#include "search_samples/sample_store.h"

extern "C" {
#include <common/pg_prng.h>
}

namespace gpuivfpq {
namespace {

// A launch that has led to no watcher, as when no slot was free, is tried again after this long.
constexpr std::chrono::seconds kLaunchInterval(5);

}  // namespace

void maybe_sample(const IndexFile& file, const SearchParameters& parameters,
                  std::span<const Interval> filter, std::span<const char> query) {
  // Under mmap, dynamic shared memory is a file in the data directory.
  if (!IsUnderPostmaster || dynamic_shared_memory_type == DSM_IMPL_MMAP) return;
  if (SampleStore* store = SampleStore::attach()) {
    Relation relation = file.relation();
    const SampledIndex index{MyDatabaseId, relation->rd_index->indrelid, RelationGetRelid(relation),
                             file.meta().dimensions, file.meta().nonce};
    // gpuivfpq_search runs as the table's owner, so the current user would not tell roles apart.
    const Oid role = GetOuterUserId();
    const double priority = pg_prng_double(&pg_global_prng_state);
    if (store->admits(index, role, priority))
      store->add(index, role, priority, parameters, filter, query);
  }
  launch_watcher();
}

void launch_watcher() {
  WatcherControl& watcher = control().watcher;
  if (watcher.running) return;
  const Time time = now();
  Time due = watcher.next_launch;
  if (time < due || time < watcher.displaced_until.load() ||
      !watcher.next_launch.compare_exchange_strong(due, time + kLaunchInterval))
    return;
  if (launch_spare_worker("gpuivfpq watcher", "gpuivfpq_watcher_main")) watcher.last_change = time;
}

}  // namespace gpuivfpq
