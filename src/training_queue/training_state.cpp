#include "training_queue/training_state.h"

#include "postgres/guard.h"
#include "storage/format.h"
#include "training_queue/jobs.h"

namespace gpuivfpq {
namespace {

// The metapage has no tuples. GenerationLock takes its first offset.
LOCKTAG mark_of(Oid index) {
  LOCKTAG tag;
  SET_LOCKTAG_TUPLE(tag, MyDatabaseId, index, kMetaBlock, FirstOffsetNumber + 1);
  return tag;
}

bool is_marked(Oid index) {
  const LOCKTAG tag = mark_of(index);
  return pg::call([&] {
    if (LockAcquire(&tag, ShareLock, false, true) == LOCKACQUIRE_NOT_AVAIL) return true;
    LockRelease(&tag, ShareLock, false);
    return false;
  });
}

}  // namespace

// A job leaves the queue before its mark goes, so in this order a training that has just ended
// does not seem queued.
TrainingState training_state(Oid index) {
  if (is_marked(index)) return TrainingState::kRunning;
  return training_is_queued(index) ? TrainingState::kQueued : TrainingState::kNone;
}

void mark_training(Oid index) {
  const LOCKTAG tag = mark_of(index);
  pg::call([&] { LockAcquire(&tag, ExclusiveLock, false, false); });
}

void unmark_training(Oid index) {
  const LOCKTAG tag = mark_of(index);
  pg::call([&] { LockRelease(&tag, ExclusiveLock, false); });
}

}  // namespace gpuivfpq
