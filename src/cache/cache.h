// Decides which indexes are resident. It admits them, evicts the least recently used, and notices
// dropped ones. Lists that the card has no room for go to host memory, and whole vectors get any
// room that is left on the card.
#pragma once

#include <functional>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "cache/cached_index.h"
#include "cache/list_mover.h"

namespace gpuivfpq {

class Cache {
 public:
  using Log = std::function<void(const std::string&)>;

  Cache(Engine& engine, Log log);

  // A limit of 0 for the card means three quarters of the memory that was free at the start.
  void set_limits(MemoryLimits limits);

  bool empty() const { return indexes_.empty(); }
  size_t budget() const { return limits_.card; }
  // Adds up CachedIndex::bytes().
  size_t index_bytes() const { return sum(&CachedIndex::bytes); }
  // Counts the vectors too.
  size_t card_bytes() const { return sum(&CachedIndex::card_bytes) + vector_bytes(); }
  size_t host_bytes() const { return sum(&CachedIndex::host_bytes); }
  // Returns what is cached for the key's file, whichever index it held, or null.
  const CachedIndex* find_file(const IndexKey& key) const;
  std::shared_ptr<CachedIndex> find(const IndexKey& key) const;
  // Makes room for the index and adds it, still empty. Otherwise returns null and sets refusal().
  std::shared_ptr<CachedIndex> admit(const Request& request);
  // Evicts any generation of the key's index that is earlier than the key's own.
  void evict_earlier(const IndexKey& key);
  // Call this after an index has grown. Returns false, and sets refusal(), if that index itself had
  // to be evicted.
  bool keep_within_budget(const CachedIndex& grown, uint32_t role);
  // Call this when the engine had no memory for work on an index. It sets refusal(), and evicts
  // the other indexes that are idle, since they may be what fills the card.
  void handle_out_of_memory(const CachedIndex& wanted, const std::string& reason);
  // Evicts an index whose rows the engine had no memory for, and admits nothing for a while.
  void give_up(const CachedIndex& index);
  // Returns whether the index may cache this many more bytes of vectors. To make room, it drops
  // those of other indexes: of any that is idle if `urgent`, and otherwise of those that have long
  // been.
  bool make_room_for_vectors(const CachedIndex& index, size_t bytes, bool urgent);
  // Call this when the engine had no memory. It drops all vectors, and takes none for a while.
  // Returns whether there were any.
  bool drop_all_vectors();
  const std::string& refusal() const { return refusal_; }

  // Evicts the indexes whose files are missing or empty, which is how a dropped index looks. It
  // also brings hot lists to the card, and drops vectors if other processes are running short of
  // its memory.
  void sweep();

 private:
  using IndexTest = std::function<bool(const CachedIndex&)>;

  // What some indexes need: `total` bytes, of which `fixed` must be on the card.
  struct Need {
    size_t total = 0;
    size_t fixed = 0;
    size_t indexes = 0;
  };

  template <class Size>
  size_t sum(Size size_of) const {
    size_t bytes = 0;
    for (const auto& [key, index] : indexes_) bytes += std::invoke(size_of, *index);
    return bytes;
  }
  size_t vector_bytes() const;
  std::vector<CachedIndex*> by_last_use(const IndexTest& wanted) const;
  void release_vectors(size_t bytes, const CachedIndex* exempt, Time used_before);
  bool fits(Need need) const;
  bool make_room(Need need, const IndexTest& may_evict);
  bool place_lists(const IndexTest& may_evict);
  ListMover list_mover() const;
  void evict(const CachedIndex& index);
  void refuse(const std::string& reason);
  void refuse_size(const IndexDescription& description, Need need);
  void refuse_lists(const IndexDescription& description);

  Engine& engine_;
  Log log_;
  size_t default_budget_;
  MemoryLimits limits_;
  size_t kept_free_;  // vectors leave this much of the card to other processes
  uint64_t next_id_;
  std::map<IndexKey, std::shared_ptr<CachedIndex>> indexes_;
  std::string refusal_;
  std::map<std::string, Time> logged_;     // refusals, and when each was last written to the log
  std::map<IndexKey, Time> barred_until_;  // indexes whose lists could not be moved
  Time paused_until_;
  std::string pause_reason_;
  Time no_vectors_until_;
};

}  // namespace gpuivfpq
