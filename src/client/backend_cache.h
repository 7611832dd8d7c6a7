// A backend's cache of one value for each index that it has used, within a bound on their bytes.
#pragma once

#include <functional>
#include <memory>
#include <random>
#include <unordered_map>
#include <utility>
#include <vector>

#include "storage/index_file.h"

namespace gpuivfpq {

// An invalid OID stands for every relation. The listener must not throw.
void on_relcache_invalidation(std::function<void(Oid)> listener);

// A value is found only under the IndexKey that it was made for, so it is never stale.
//
// A full cache evicts at random. Partitions are used in turn, and the least recently used one would
// always be the next that is needed.
//
// An instance must be static, because it listens for invalidations until the process ends.
template <class Value>
class BackendCache {
 public:
  // The newest value stays even if it is larger than `most_bytes`.
  explicit BackendCache(size_t most_bytes) : most_bytes_(most_bytes) {}

  // Returns null if there is no value for this generation of the index.
  std::shared_ptr<Value> find(const IndexFile& file) const {
    const auto found = positions_.find(RelationGetRelid(file.relation()));
    if (found == positions_.end()) return nullptr;
    const Item& item = items_[found->second];
    return item.key == file.key() ? item.value : nullptr;
  }

  // Evicts the index's value, and others until `bytes` are free.
  void make_room(const IndexFile& file, size_t bytes) {
    erase(file);
    while (!items_.empty() && bytes_ + bytes > most_bytes_)
      erase(items_[random_() % items_.size()].index);
  }

  void add(const IndexFile& file, std::shared_ptr<Value> value, size_t bytes) {
    if (!registered_) on_relcache_invalidation([this](Oid index) { forget(index); });
    registered_ = true;
    make_room(file, bytes);
    Item item{RelationGetRelid(file.relation()), file.key(), std::move(value), bytes};
    // Nothing may fail between the changes to the two containers.
    if (items_.size() == items_.capacity()) items_.reserve(2 * items_.size() + 1);
    positions_.emplace(item.index, items_.size());
    items_.push_back(std::move(item));
    bytes_ += bytes;
  }

  void erase(const IndexFile& file) { erase(RelationGetRelid(file.relation())); }

 private:
  struct Item {
    Oid index;
    IndexKey key;
    std::shared_ptr<Value> value;
    size_t bytes;
  };

  void erase(Oid index) {
    const auto found = positions_.find(index);
    if (found == positions_.end()) return;
    Item& item = items_[found->second];
    bytes_ -= item.bytes;
    positions_.at(items_.back().index) = found->second;
    std::swap(item, items_.back());
    items_.pop_back();
    positions_.erase(found);
  }

  // Runs at each invalidation, since the index may have been dropped.
  void forget(Oid index) {
    if (OidIsValid(index)) return erase(index);
    while (!items_.empty()) erase(items_.back().index);
  }

  size_t most_bytes_;
  size_t bytes_ = 0;
  std::vector<Item> items_;
  std::unordered_map<Oid, size_t> positions_;  // in items_
  std::minstd_rand random_;
  bool registered_ = false;
};

}  // namespace gpuivfpq
