// Decides which indexes are resident. It admits them, evicts the least recently used, and notices
// dropped ones.
#pragma once

#include <functional>
#include <map>
#include <memory>
#include <string>

#include "cache/cached_index.h"

namespace gpuivfpq {

class Cache {
 public:
  using Log = std::function<void(const std::string&)>;

  Cache(Engine& engine, Log log);

  // A budget of 0 means three quarters of the memory that was free at the start.
  void set_budget(size_t bytes);

  bool empty() const { return indexes_.empty(); }
  size_t used() const;
  // Returns the bytes that are cached for the key's file, whichever index it held.
  size_t file_bytes(const IndexKey& key) const;
  std::shared_ptr<CachedIndex> find(const IndexKey& key) const;
  // Makes room for the index and adds it, still empty. Otherwise returns null and sets refusal().
  std::shared_ptr<CachedIndex> admit(const Request& request);
  // Call this after an index has grown. Returns false, and sets refusal(), if that index itself had
  // to be evicted.
  bool keep_within_budget(const CachedIndex& grown);
  // Call this when the engine had no memory for work on an index. It sets refusal(), and evicts
  // the other indexes that are idle, since they may be what fills the card.
  void handle_out_of_memory(const CachedIndex& wanted, const std::string& reason);
  // Evicts an index whose rows the engine had no memory for, and admits nothing for a while.
  void give_up(const CachedIndex& index);
  const std::string& refusal() const { return refusal_; }

  // Evicts the indexes whose files are missing or empty, which is how a dropped index looks.
  void sweep();

 private:
  bool make_room(size_t bytes, const CachedIndex* exempt, Time used_before);
  void evict(const CachedIndex& index);
  void refuse(const std::string& reason);
  void refuse_size(const IndexDescription& description, size_t bytes);

  Engine& engine_;
  Log log_;
  size_t default_budget_;
  size_t budget_;
  uint64_t next_id_;
  std::map<IndexKey, std::shared_ptr<CachedIndex>> indexes_;
  std::string refusal_;
  std::map<std::string, Time> logged_;  // refusals, and when each was last written to the log
  Time paused_until_;
  std::string pause_reason_;
};

}  // namespace gpuivfpq
