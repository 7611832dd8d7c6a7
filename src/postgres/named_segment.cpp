#include "postgres/named_segment.h"

#include <fcntl.h>
#include <unistd.h>

#include "postgres/server.h"

extern "C" {
#if PG_VERSION_NUM >= 170000
#include <storage/dsm_registry.h>
#else
#include <storage/pg_shmem.h>
#endif
}

namespace gpuivfpq::pg {

#if PG_VERSION_NUM >= 170000

void* attach_named_segment(const char* name, size_t size, bool& found) {
  return GetNamedDSMSegment(name, size, nullptr, &found);
}

#else

namespace {

// The file outlasts the segment, so it also has the handle of PostgreSQL's control segment. That is
// drawn at random whenever shared memory is created, after a crash too. Every version must keep
// this layout, since different builds find each other's BuildId through it.
struct HandleFile {
  dsm_handle control;
  dsm_handle segment;
};

dsm_handle control_handle() { return static_cast<PGShmemHeader*>(UsedShmemSegAddr)->dsm_control; }

void raise_file_error(const char* action, const char* path) {
  ereport(ERROR, (errcode_for_file_access(), errmsg("could not %s file \"%s\": %m", action, path)));
}

// Returns null unless the file names a segment of the running server.
dsm_segment* attach_existing(const char* path) {
  const int file = OpenTransientFile(path, O_RDONLY);
  if (file < 0 && errno == ENOENT) return nullptr;
  if (file < 0) raise_file_error("open", path);
  HandleFile handles{};
  const ssize_t size = read(file, &handles, sizeof handles);
  if (size < 0) raise_file_error("read", path);
  CloseTransientFile(file);
  const bool current = size == sizeof handles && handles.control == control_handle();
  return current ? dsm_attach(handles.segment) : nullptr;
}

// The file needs no fsync, since it is of no use after a crash.
dsm_segment* create(const char* path, size_t size) {
  dsm_segment* segment = dsm_create(size, 0);
  const HandleFile handles{control_handle(), dsm_segment_handle(segment)};
  const int file = OpenTransientFile(path, O_WRONLY | O_CREAT | O_TRUNC);
  if (file < 0) raise_file_error("create", path);
  errno = ENOSPC;  // which a short write does not set
  if (write(file, &handles, sizeof handles) != sizeof handles || CloseTransientFile(file) != 0)
    raise_file_error("write", path);
  dsm_pin_segment(segment);
  return segment;
}

}  // namespace

// Base backups and pg_rewind leave out the contents of this directory.
void* attach_named_segment(const char* name, size_t size, bool& found) {
  char path[MAXPGPATH];
  pg_snprintf(path, sizeof path, "%s/%s", PG_DYNSHMEM_DIR, name);
  dsm_segment* segment = attach_existing(path);
  found = segment != nullptr;
  if (!found) segment = create(path, size);
  dsm_pin_mapping(segment);
  return dsm_segment_address(segment);
}

#endif

}  // namespace gpuivfpq::pg
