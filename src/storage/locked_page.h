// Holds a pin and a content lock on one buffer.
#pragma once

#include <optional>

#include "postgres/guard.h"
#include "postgres/recent_buffers.h"

namespace gpuivfpq {

inline constexpr const char* kReindexHint = "Rebuild it with REINDEX.";

class LockedPage {
 public:
  // `mode` is BUFFER_LOCK_SHARE or BUFFER_LOCK_EXCLUSIVE.
  LockedPage(Relation index, BlockNumber block, int mode, ForkNumber fork = MAIN_FORKNUM,
             BufferAccessStrategy strategy = nullptr)
      : buffer_(lock(index, mode, [&] {
          return ReadBufferExtended(index, fork, block, RBM_NORMAL, strategy);
        })) {}

  // Locks a page in share mode. It is quicker for a page that this backend reads again and again.
  static LockedPage recent(Relation index, BlockNumber block) {
    return LockedPage(
        lock(index, BUFFER_LOCK_SHARE, [&] { return pg::read_recent_buffer(index, block); }));
  }

  // Adds a page of zeros at the end of the file, and locks it exclusively.
  static LockedPage extend(Relation index, ForkNumber fork = MAIN_FORKNUM) {
    return LockedPage(pg::call([&] {
      LockRelationForExtension(index, ExclusiveLock);
      const Buffer buffer = ReadBufferExtended(index, fork, P_NEW, RBM_ZERO_AND_LOCK, nullptr);
      UnlockRelationForExtension(index, ExclusiveLock);
      return buffer;
    }));
  }

  // Locks the page exclusively, or returns nothing if that would mean waiting.
  static std::optional<LockedPage> try_lock(Relation index, BlockNumber block) {
    const Buffer buffer = pg::call([&] {
      const Buffer pinned = ReadBuffer(index, block);
      if (ConditionalLockBuffer(pinned)) return pinned;
      ReleaseBuffer(pinned);
      return InvalidBuffer;
    });
    return buffer != InvalidBuffer ? std::optional(LockedPage(buffer)) : std::nullopt;
  }

  LockedPage(LockedPage&& other) noexcept : buffer_(other.buffer_) {
    other.buffer_ = InvalidBuffer;
  }
  LockedPage(const LockedPage&) = delete;
  LockedPage& operator=(const LockedPage&) = delete;
  LockedPage& operator=(LockedPage&&) = delete;
  ~LockedPage() {
    if (buffer_ != InvalidBuffer && !pg::aborting()) UnlockReleaseBuffer(buffer_);
  }

  Buffer buffer() const { return buffer_; }
  Page page() const { return BufferGetPage(buffer_); }
  BlockNumber block() const { return BufferGetBlockNumber(buffer_); }

 private:
  explicit LockedPage(Buffer buffer) : buffer_(buffer) {}

  template <class Read>
  static Buffer lock(Relation index, int mode, Read read) {
    return pg::call([&] {
      ErrorContextCallback context{error_context_stack, explain_damage, index};
      error_context_stack = &context;
      const Buffer buffer = read();
      error_context_stack = context.previous;
      LockBuffer(buffer, mode);
      return buffer;
    });
  }

  // Adds the index's name to PostgreSQL's error for an invalid or missing page, which names a file.
  static void explain_damage(void* index) {
    if (geterrcode() != ERRCODE_DATA_CORRUPTED) return;
    errhint("Index \"%s\" is damaged. %s", RelationGetRelationName(static_cast<Relation>(index)),
            kReindexHint);
  }

  Buffer buffer_;
};

}  // namespace gpuivfpq
