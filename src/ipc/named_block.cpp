#include "ipc/named_block.h"

#include "postgres/named_segment.h"
#include "postgres/server.h"

namespace gpuivfpq {

// A block comes from the spare space of the main shared memory if it can. The lock table grows into
// that space too, and may have left none. The block is then a DSM segment. Nothing there is ever
// freed, so a block that did not fit once never will, and all processes look in the same place.
void* attach_named_block(const char* name, size_t size, bool& found) {
  void* volatile block = nullptr;
  volatile bool no_room = false;
  MemoryContext memory = CurrentMemoryContext;
  const uint32 interrupt_holdoffs = InterruptHoldoffCount;
  const uint32 cancel_holdoffs = QueryCancelHoldoffCount;
  PG_TRY();
  { block = ShmemInitStruct(name, size, &found); }
  PG_CATCH();
  {
    // ShmemInitStruct() releases its lock before it fails, so there is nothing to roll back. A
    // mismatch of sizes is its only error that has no SQLSTATE of its own.
    no_room = geterrcode() == ERRCODE_OUT_OF_MEMORY;
    if (!no_room && geterrcode() != ERRCODE_INTERNAL_ERROR) PG_RE_THROW();
    MemoryContextSwitchTo(memory);
    FlushErrorState();
    // The error has cleared these, although the caller still holds its LWLock.
    InterruptHoldoffCount = interrupt_holdoffs;
    QueryCancelHoldoffCount = cancel_holdoffs;
  }
  PG_END_TRY();
  return no_room ? pg::attach_named_segment(name, size, found) : block;
}

}  // namespace gpuivfpq
