#include "cache/cache.h"

#include <sys/stat.h>

#include <algorithm>
#include <cerrno>
#include <utility>

#include "engine/error.h"

namespace gpuivfpq {
namespace {

// An index counts as in use for this long after a request. Without that, two busy indexes that do
// not fit together would keep evicting each other.
constexpr std::chrono::seconds kInUse(2);
// A large index takes long to load again, so it counts as in use for longer: a further second for
// each of these, up to a limit.
constexpr size_t kBytesPerSecondInUse = size_t{100} << 20;
constexpr std::chrono::seconds kLongestInUse(60);
constexpr std::chrono::seconds kAdmissionPause(2);
constexpr std::chrono::minutes kBarredTime(1);
// Vectors take long to fill, so those of an idle index give way to searches only after this time.
constexpr std::chrono::minutes kVectorsInUse(1);
constexpr std::chrono::seconds kVectorPause(10);
constexpr std::chrono::minutes kLogInterval(10);

bool dropped(const char* path) {
  struct stat status {};
  return stat(path, &status) == 0 ? status.st_size == 0 : errno == ENOENT;
}

// Returns whether the first key names an earlier generation of the second's index.
bool precedes(IndexKey earlier, const IndexKey& later) {
  if (earlier.generation >= later.generation) return false;
  earlier.generation = later.generation;
  return earlier == later;
}

bool any(const CachedIndex& /*index*/) { return true; }

bool is_idle(const CachedIndex& index, Time last_used) {
  const std::chrono::seconds for_size(index.bytes() / kBytesPerSecondInUse);
  return last_used < now() - std::min(kInUse + for_size, kLongestInUse);
}

}  // namespace

Cache::Cache(Engine& engine, Log log)
    : engine_(engine),
      log_(std::move(log)),
      default_budget_(engine.free_bytes() / 4 * 3),
      limits_{default_budget_, 0},
      kept_free_(engine.free_bytes() / 8),
      // Indexes are admitted far less often than the clock ticks, so no later cache repeats an id.
      next_id_(now().time_since_epoch().count()) {}

void Cache::set_limits(MemoryLimits limits) {
  if (limits.card == 0) limits.card = default_budget_;
  if (std::exchange(limits_, limits) == limits) return;
  barred_until_.clear();
  make_room({}, any);
  place_lists(any);
}

std::shared_ptr<CachedIndex> Cache::find(const IndexKey& key) const {
  const auto found = indexes_.find(key);
  return found == indexes_.end() ? nullptr : found->second;
}

size_t Cache::vector_bytes() const {
  return sum([](const CachedIndex& index) { return index.vector_counts().bytes; });
}

const CachedIndex* Cache::find_file(const IndexKey& key) const {
  for (const auto& [cached_key, index] : indexes_) {
    if (cached_key.database == key.database && cached_key.tablespace == key.tablespace &&
        cached_key.file == key.file) {
      return index.get();
    }
  }
  return nullptr;
}

// Returns the wanted indexes, starting with the one that was used longest ago.
std::vector<CachedIndex*> Cache::by_last_use(const IndexTest& wanted) const {
  std::vector<CachedIndex*> found;
  for (const auto& [key, index] : indexes_) {
    if (wanted(*index)) found.push_back(index.get());
  }
  std::ranges::sort(found, {}, &CachedIndex::last_used);
  return found;
}

ListMover Cache::list_mover() const {
  std::vector<CachedIndex*> all;
  all.reserve(indexes_.size());
  for (const auto& [key, index] : indexes_) all.push_back(index.get());
  return {std::move(all), limits_};
}

void Cache::release_vectors(size_t bytes, const CachedIndex* exempt, Time used_before) {
  for (CachedIndex* index : by_last_use(any)) {
    if (index == exempt || index->last_used() >= used_before) continue;
    const size_t held = index->vector_counts().bytes;
    index->release_vectors(bytes);
    bytes -= std::min(bytes, held);
  }
}

// Some of the host memory is left for the gaps between lists, and for lists that change places.
// Several indexes leave half of the card to lists, or the quantizers of idle ones could fill it.
bool Cache::fits(Need need) const {
  if (need.total <= limits_.card) return true;
  return need.fixed <= (need.indexes > 1 ? limits_.card / 2 : limits_.card) &&
         need.total <= limits_.card + limits_.host - 2 * (limits_.host / kHostSlackDivisor);
}

// Evicts indexes, starting with the one that was used longest ago, until the rest leave room for
// `need`. If that cannot make enough room, it evicts nothing and returns false. No list leaves the
// card to keep a vector.
bool Cache::make_room(Need need, const IndexTest& may_evict) {
  Need all{need.total + index_bytes(), need.fixed + sum(&CachedIndex::fixed_bytes),
           need.indexes + indexes_.size()};
  if (all.total + vector_bytes() <= limits_.card) return true;
  const std::vector<CachedIndex*> by_use = by_last_use(may_evict);
  auto kept = by_use.begin();
  for (; kept != by_use.end() && !fits(all); ++kept)
    all = {all.total - (*kept)->bytes(), all.fixed - (*kept)->fixed_bytes(), all.indexes - 1};
  if (!fits(all)) return false;
  for (auto at = by_use.begin(); at != kept; ++at) indexes_.erase(IndexKey((*at)->key()));
  const size_t wanted = all.total + vector_bytes();
  if (wanted > limits_.card) release_vectors(wanted - limits_.card, nullptr, Time::max());
  return true;
}

// Moves lists until both limits hold. Lists are moved whole, so that can fail although their sum
// fits. It then evicts indexes, and returns false if those that it may evict were not enough.
bool Cache::place_lists(const IndexTest& may_evict) {
  while (!list_mover().fit()) {
    const bool host_is_full = host_bytes() > limits_.host;
    const std::vector<CachedIndex*> by_use = by_last_use([&](const CachedIndex& index) {
      return may_evict(index) && (!host_is_full || index.host_bytes() > 0);
    });
    if (by_use.empty()) return false;
    evict(*by_use.front());
  }
  return true;
}

bool Cache::make_room_for_vectors(const CachedIndex& index, size_t bytes, bool urgent) {
  if (now() < no_vectors_until_) return false;
  const auto excess = [&] {
    const size_t wanted = index_bytes() + vector_bytes() + bytes;
    return std::max(wanted - std::min(wanted, limits_.card),
                    kept_free_ + bytes - std::min(kept_free_ + bytes, engine_.free_bytes()));
  };
  const size_t lacking = excess();
  if (lacking == 0) return true;
  release_vectors(lacking, &index, now() - (urgent ? kInUse : kVectorsInUse));
  return excess() == 0;
}

bool Cache::drop_all_vectors() {
  no_vectors_until_ = now() + kVectorPause;
  if (vector_bytes() == 0) return false;
  release_vectors(SIZE_MAX, nullptr, Time::max());
  return true;
}

void Cache::refuse(const std::string& reason) {
  refusal_ = reason;
  std::erase_if(logged_, [](const auto& entry) { return now() > entry.second + kLogInterval; });
  if (logged_.emplace(reason, now()).second) log_(reason);
}

void Cache::refuse_size(const IndexDescription& description, Need need) {
  const bool host_matters = limits_.host > 0 && need.fixed <= limits_.card;
  const std::string host =
      host_matters ? format(" and gpuivfpq.host_memory (%zu kB)", limits_.host >> 10) : "";
  refuse(format("index \"%s\" does not fit in gpuivfpq.gpu_memory (%zu kB)%s%s",
                description.name.c_str(), limits_.card >> 10, host.c_str(),
                fits(need) ? " beside the indexes in use" : ""));
}

void Cache::refuse_lists(const IndexDescription& description) {
  refuse(
      format("index \"%s\" does not fit in gpuivfpq.gpu_memory (%zu kB), and host memory cannot "
             "take the lists that are left over",
             description.name.c_str(), limits_.card >> 10));
}

std::shared_ptr<CachedIndex> Cache::admit(const Request& request) {
  std::erase_if(barred_until_, [](const auto& entry) { return now() > entry.second; });
  if (barred_until_.contains(request.key)) {
    refuse_lists(request.description);
    return nullptr;
  }
  if (now() < paused_until_) {
    refusal_ = pause_reason_;
    return nullptr;
  }
  for (const auto& [cached_key, index] : indexes_) {
    if (!precedes(request.key, cached_key)) continue;
    refusal_ = "the index has been trained again";
    return nullptr;
  }
  // A file holds one index at a time, so whatever is cached for its earlier contents is obsolete.
  std::erase_if(indexes_, [&](const auto& entry) {
    return std::string_view(entry.second->description().path.c_str()) ==
           request.description.path.c_str();
  });
  const IndexDescription& description = request.description;
  const auto bytes_for = [&](uint64_t rows) {
    return engine_.resident_bytes(description.shape, description.layout.words(), rows);
  };
  const Need need{bytes_for(description.slots), bytes_for(0), 1};
  const auto may_evict = [&](const CachedIndex& other) {
    return is_idle(
        other, request.evict_in_use ? other.last_used_except_by(request.role) : other.last_used());
  };
  if (!make_room(need, may_evict)) {
    refuse_size(description, need);
    return nullptr;
  }
  auto index = std::make_shared<CachedIndex>(engine_, ++next_id_, request.key, description);
  indexes_[request.key] = index;
  return keep_within_budget(*index, request.role) ? index : nullptr;
}

void Cache::evict_earlier(const IndexKey& key) {
  std::erase_if(indexes_, [&](const auto& entry) { return precedes(entry.first, key); });
}

bool Cache::keep_within_budget(const CachedIndex& grown, uint32_t role) {
  const Time time = now();
  const auto may_evict = [&](const CachedIndex& other) {
    return &other != &grown && (is_idle(other, other.last_used_except_by(role)) ||
                                (grown.is_busy(time) && !other.is_busy(time)));
  };
  // An index that fits by its size is admitted again at its next search, so two that are both
  // wanted would take turns at being loaded.
  const auto is_unwanted = [&](const CachedIndex& other) {
    return may_evict(other) &&
           (is_idle(other, other.last_used()) || !(other.is_busy(time) || other.loading()));
  };
  if (!make_room({}, may_evict)) {
    refuse_size(grown.description(), {grown.bytes(), grown.fixed_bytes(), 1});
  } else if (place_lists(is_unwanted)) {
    return true;
  } else {
    // By its size alone it would be admitted again at once, only to fail in the same way.
    barred_until_[grown.key()] = now() + kBarredTime;
    refuse_lists(grown.description());
  }
  evict(grown);
  return false;
}

void Cache::handle_out_of_memory(const CachedIndex& wanted, const std::string& reason) {
  refuse(reason);
  std::erase_if(indexes_, [&](const auto& entry) {
    return entry.second.get() != &wanted && entry.second->last_used() < now() - kInUse;
  });
}

void Cache::give_up(const CachedIndex& index) {
  evict(index);
  // Without a pause, the index would be loaded again at once, only to fail in the same way.
  paused_until_ = now() + kAdmissionPause;
  pause_reason_ = refusal_;
}

void Cache::evict(const CachedIndex& index) {
  if (find(index.key()).get() == &index) indexes_.erase(IndexKey(index.key()));
}

void Cache::sweep() {
  std::erase_if(indexes_, [](const auto& entry) {
    return dropped(entry.second->description().path.c_str());
  });
  const Time time = now();
  for (const auto& [key, index] : indexes_) {
    if (index->resident() != nullptr) index->list_use().review(*index->resident(), time);
  }
  if (host_bytes() > 0) list_mover().rebalance();
  if (vector_bytes() == 0) return;
  const size_t free = engine_.free_bytes();
  if (free < kept_free_ / 2) release_vectors(kept_free_ - free, nullptr, Time::max());
}

}  // namespace gpuivfpq
