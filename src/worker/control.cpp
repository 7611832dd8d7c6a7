#include "worker/control.h"

#include <new>

#include "postgres/guard.h"

namespace gpuivfpq {

// The number is raised with any change to what lies in shared memory, messages included. Backends
// that load a newer library then keep apart from those that still run the old one.
constexpr const char* kName = "gpuivfpq 2";

Control& control() {
  static Control* const shared = pg::call([] {
    bool found = false;
    LWLockAcquire(AddinShmemInitLock, LW_EXCLUSIVE);
    auto* memory = static_cast<Control*>(ShmemInitStruct(kName, sizeof(Control), &found));
    if (!found) {
      new (memory) Control{};
      SpinLockInit(&memory->lock);
    }
    LWLockRelease(AddinShmemInitLock);
    return memory;
  });
  return *shared;
}

void* attach_segment(SegmentHandle& handle, size_t size, void (*initialize)(void*),
                     on_dsm_detach_callback detach) {
  return pg::call([&] {
    dsm_segment* segment = nullptr;
    if (handle == DSM_HANDLE_INVALID) {
      segment = dsm_create(size, 0);
      initialize(dsm_segment_address(segment));
      dsm_pin_segment(segment);
      dsm_handle none = DSM_HANDLE_INVALID;
      if (!handle.compare_exchange_strong(none, dsm_segment_handle(segment))) {
        dsm_unpin_segment(dsm_segment_handle(segment));
        dsm_detach(segment);
        segment = nullptr;
      }
    }
    if (segment == nullptr) segment = dsm_attach(handle);
    if (segment == nullptr) elog(ERROR, "could not map the shared memory of gpuivfpq");
    on_dsm_detach(segment, detach, 0);
    dsm_pin_mapping(segment);
    return dsm_segment_address(segment);
  });
}

}  // namespace gpuivfpq
