#include "client/routing.h"

#include <algorithm>
#include <span>
#include <vector>

#include "ipc/cards.h"
#include "ipc/control.h"
#include "ipc/placement_table.h"
#include "postgres/settings.h"

namespace gpuivfpq {
namespace {

constexpr std::chrono::seconds kReviewInterval(1);
constexpr std::chrono::seconds kSilentLoader(1);

WorkerSet only(uint32_t worker) { return WorkerSet{1} << worker; }

WorkerSet usable_among(WorkerLoads loads) {
  WorkerSet usable = 0;
  for (uint32_t worker = 0; worker < loads.size(); ++worker)
    usable |= loads[worker].usable ? only(worker) : 0;
  return usable;
}

uint32_t worker_of(const Host& host) {
  uint32_t worker = 0;
  while (worker < kMostCards && &shared_host(worker) != &host) ++worker;
  return worker;
}

// An index is trained again before it grows to several times this.
uint64_t likely_bytes(const IndexFile& file) {
  const Meta& meta = file.meta();
  return meta.trained_rows * meta.layout(0).row_bytes() + meta.shape.floats() * sizeof(float);
}

// The worker counts the index only once it has admitted it, and a query may place many before that.
void promise(std::span<WorkerControl> workers, uint32_t worker, uint64_t bytes) {
  workers[worker].index_bytes += bytes;
}

uint32_t route(const IndexFile& file, uint32_t requests) {
  const std::vector<WorkerLoad> loads = worker_loads();
  const std::span workers(control().workers);
  const uint64_t bytes = likely_bytes(file);
  const Time time = now();
  uint32_t worker = 0;
  bool reviewed = false;
  change_placement(file.key(), [&](PlacementEntry& entry) {
    Placement& placement = entry.placement;
    // While no worker is usable, the index keeps its place, and its searches learn why.
    const WorkerSet usable = usable_among(loads);
    placement.copies &= usable != 0 ? usable : only(loads.size()) - 1;
    if (placement.copies == 0) {
      const uint32_t chosen = choose_worker(loads, bytes, 0, false).value_or(0);
      promise(workers, chosen, bytes);
      placement = {only(chosen), std::nullopt, 0, time, time};
      reviewed = true;
    } else if (time > placement.reviewed + kReviewInterval) {
      const bool had_new_copy = placement.new_copy.has_value();
      placement.review(loads, bytes, time);
      if (!had_new_copy && placement.new_copy)
        promise(workers, *placement.new_copy, std::max(bytes, placement.spilled_bytes));
      reviewed = true;
    }
    placement.requests += requests;
    worker = placement.copy_for(MyProcPid);
  });
  // No search goes to a worker that has failed, so none would start it again.
  if (reviewed && requests > 0) start_workers();
  return worker;
}

Host& routed_host(const IndexFile& file, uint32_t requests) {
  if (is_served_locally(file)) return local_host();
  const CardList& cards = *settings().cards;
  return shared_host(cards.all || cards.count > 1 ? route(file, requests) : 0);
}

}  // namespace

// A CUDA context takes half a gigabyte of the card, so a temporary table is served by its own
// backend only for a role that could have asked for that.
bool is_served_locally(const IndexFile& file) {
  return !settings().shared_worker ||
         (RelationUsesLocalBuffers(file.relation()) && pg::call(may_set_shared_worker));
}

Host& host_for(const IndexFile& file) { return routed_host(file, 0); }

Host& host_for_request(const IndexFile& file) { return routed_host(file, 1); }

void note_spill(const Host& host, const IndexFile& file, uint64_t bytes) {
  if (worker_count() == 1) return;
  const WorkerSet worker = only(worker_of(host));
  change_placement(file.key(), [&](PlacementEntry& entry) {
    entry.placement.spilled |= worker;
    entry.placement.spilled_bytes = bytes;
  });
}

// A worker that is still usable has refused, and the index leaves it only for a card with room.
Host* host_instead_of(const Host& failed, const IndexFile& file) {
  if (worker_count() == 1 || is_served_locally(file)) return nullptr;
  const std::vector<WorkerLoad> loads = worker_loads();
  const std::span workers(control().workers);
  const uint64_t bytes = likely_bytes(file);
  const uint32_t left = worker_of(failed);
  const bool refused = left < loads.size() && loads[left].usable;
  std::optional<uint32_t> next;
  change_placement(file.key(), [&](PlacementEntry& entry) {
    Placement& placement = entry.placement;
    WorkerSet others = placement.copies & usable_among(loads) & ~only(left);
    if (others == 0) {
      const std::optional<uint32_t> chosen = choose_worker(loads, bytes, only(left), refused);
      if (!chosen) return;
      promise(workers, *chosen, bytes);
      others = only(*chosen);
    }
    placement.copies = others;
    next = placement.copy_for(MyProcPid);
  });
  return next ? &shared_host(*next) : nullptr;
}

std::optional<uint32_t> claim_new_copy(const IndexFile& file) {
  if (worker_count() == 1 || is_served_locally(file)) return std::nullopt;
  const Time time = now();
  std::optional<uint32_t> worker;
  change_placement(file.key(), [&](PlacementEntry& entry) {
    if (!entry.placement.new_copy ||
        (entry.loader != MyProcPid && time < entry.loader_seen + kSilentLoader))
      return;
    entry.loader = MyProcPid;
    entry.loader_seen = time;
    worker = entry.placement.new_copy;
  });
  return worker;
}

void finish_new_copy(const IndexFile& file, uint32_t worker, bool loaded) {
  change_placement(file.key(), [&](PlacementEntry& entry) {
    if (entry.placement.new_copy != worker) return;
    entry.placement.new_copy.reset();
    if (loaded) entry.placement.copies |= only(worker);
  });
}

std::vector<Host*> all_hosts() {
  std::vector<Host*> hosts(worker_count() + 1, &local_host());
  for (uint32_t worker = 0; worker + 1 < hosts.size(); ++worker)
    hosts[worker] = &shared_host(worker);
  return hosts;
}

void start_workers() {
  for (uint32_t worker = 0; worker < worker_count(); ++worker) shared_host(worker).start();
}

}  // namespace gpuivfpq
