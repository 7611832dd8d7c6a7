#include "search_samples/sample_store.h"

#include <algorithm>
#include <new>
#include <vector>

#include "ipc/control.h"
#include "postgres/guard.h"

namespace gpuivfpq {
namespace {

constexpr size_t kMostReservoirBytes = size_t{2} << 20;
// Slots are contested for this long after an index has found none. A query searches its partitions
// in one order, so a contested slot must not go to the first index that asks.
constexpr std::chrono::seconds kContestTime(15);
constexpr double kChanceOfContestedSlot = 1.0 / 64;
constexpr std::chrono::seconds kRefusalInterval(1);  // a refusal takes the lock at most this often

// This process's handle on the store's area, and the place of that area.
dsa_area* attached_area = nullptr;
void* area_place = nullptr;

void on_detach(dsm_segment* /*segment*/, Datum /*argument*/) {
  if (attached_area != nullptr) dsa_release_in_place(area_place);
}

}  // namespace

void SampleStore::initialize(void* memory) {
  auto* store = new (memory) SampleStore;
  LWLockInitialize(&store->lock_, control().lock_tranche);
  dsa_area* area =
      dsa_create_in_place(store->area_.data(), kAreaBytes, control().lock_tranche, nullptr);
  dsa_set_size_limit(area, kAreaBytes);
  dsa_pin(area);
  dsa_detach(area);
  dsa_release_in_place(store->area_.data());
}

SampleStore& SampleStore::create() {
  static auto* const store = static_cast<SampleStore*>(
      attach_segment(control().samples, sizeof(SampleStore), initialize, on_detach));
  return *store;
}

SampleStore* SampleStore::attach() {
  return control().samples == DSM_HANDLE_INVALID ? nullptr : &create();
}

dsa_area* SampleStore::area() {
  if (attached_area != nullptr) return attached_area;
  area_place = area_.data();
  pg::call([] {
    MemoryContext before = MemoryContextSwitchTo(TopMemoryContext);
    attached_area = dsa_attach_in_place(area_place, nullptr);
    dsa_pin_mapping(attached_area);
    MemoryContextSwitchTo(before);
  });
  return attached_area;
}

// Returns kSlots if the index has no slot.
size_t SampleStore::find(const SampledIndex& index) const {
  return std::ranges::find(keys_, index.key(),
                           [](const auto& key) { return key.load(std::memory_order_relaxed); }) -
         keys_.begin();
}

bool SampleStore::refused_within(Time::duration time) const {
  const Time last = last_refusal_;
  return last != Time() && now() < last + time;
}

bool SampleStore::admits(const SampledIndex& index, Oid role, double priority) const {
  const size_t slot = find(index);
  if (slot < kSlots) return slots_[slot].waiting.admits(role, priority);
  if (all_taken_) return !refused_within(kRefusalInterval);
  return priority < kChanceOfContestedSlot || !refused_within(kContestTime);
}

// An empty slot still has its index's schedule, so this takes the one that was used least recently.
SampleSlot* SampleStore::find_or_take(const SampledIndex& index) {
  if (const size_t found = find(index); found < kSlots) return &slots_[found];
  SampleSlot& slot = *std::ranges::min_element(slots_, {}, [](const SampleSlot& each) {
    return each.has_samples() ? Time::max() : each.last_sampled;
  });
  if (slot.has_samples()) {
    all_taken_ = true;
    last_refusal_ = now();
    return nullptr;
  }
  keys_[&slot - slots_.data()] = index.key();
  slot.index = index;
  slot.schedule = {};
  slot.waiting.clear();
  return &slot;
}

// Each slot may have two batches of samples, and the area's allocator wastes some of its space.
size_t SampleStore::bytes_for_a_reservoir() const {
  const size_t used = std::ranges::count_if(slots_, &SampleSlot::has_samples);
  return std::min(kMostReservoirBytes, kAreaBytes / (3 * std::max<size_t>(used, 1)));
}

void SampleStore::add(const SampledIndex& index, Oid role, double priority,
                      const SearchParameters& parameters, std::span<const Interval> filter,
                      std::span<const char> query) {
  dsa_area* memory = area();
  const size_t bytes = Sample::bytes_for(parameters.k, filter.size(), query.size());

  const LWLockGuard guard(lock_);
  SampleSlot* slot = find_or_take(index);
  if (slot == nullptr || !slot->waiting.admits(role, priority)) return;
  const dsa_pointer place =
      pg::call([&] { return dsa_allocate_extended(memory, bytes, DSA_ALLOC_NO_OOM); });
  if (!DsaPointerIsValid(place)) return;
  new (dsa_get_address(memory, place)) Sample(role, parameters, filter, query);

  slot->database_tablespace = MyDatabaseTableSpace;
  slot->last_sampled = now();
  if (slot->waiting.entries().empty()) slot->first_sampled = slot->last_sampled;
  slot->waiting.add({place, priority, role, static_cast<uint32_t>(bytes)});
  const size_t most_bytes = bytes_for_a_reservoir();
  while (const auto evicted = slot->waiting.evict(most_bytes)) free_sample(evicted->handle);
}

void SampleStore::begin_pass(SampleSlot& slot) {
  const LWLockGuard guard(lock_);
  const Reservoir& waiting = slot.waiting;
  std::vector<Reservoir::Entry> entries(waiting.entries().begin(), waiting.entries().end());
  // This product is uniform between 0 and 1, whatever the entry's role and age.
  std::ranges::sort(entries, {},
                    [&](const auto& entry) { return entry.priority * waiting.weight(entry); });
  Pass& pass = slot.pass = {};
  for (const auto& entry : entries)
    pass.members.at(pass.size++) = {entry.handle, waiting.weight(entry)};
  pass.began = now();
  slot.waiting.clear();
}

Sample& SampleStore::sample(const Pass::Member& member) {
  return *static_cast<Sample*>(dsa_get_address(area(), member.sample));
}

void SampleStore::free_sample(dsa_pointer sample) {
  dsa_area* memory = area();
  pg::call([&] { dsa_free(memory, sample); });
}

void SampleStore::free_pass(SampleSlot& slot) {
  while (slot.pass.size > 0) free_sample(slot.pass.members[--slot.pass.size].sample);
  all_taken_ = false;
}

void SampleStore::free_waiting(SampleSlot& slot) {
  for (const auto& entry : slot.waiting.entries()) free_sample(entry.handle);
  slot.waiting.clear();
}

// When there are more busy indexes than slots, each gives up its slot after a pass.
void SampleStore::end_pass(SampleSlot& slot) {
  const LWLockGuard guard(lock_);
  slot.schedule.last_pass_ended = now();
  slot.schedule.last_pass_took = slot.schedule.last_pass_ended - slot.pass.began;
  free_pass(slot);
  if (!refused_within(kContestTime)) return;
  free_waiting(slot);
  keys_[&slot - slots_.data()] = 0;
}

void SampleStore::discard(SampleSlot& slot) {
  const LWLockGuard guard(lock_);
  free_pass(slot);
  free_waiting(slot);
}

}  // namespace gpuivfpq
