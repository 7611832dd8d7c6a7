// What the trainer and the watcher both do as background workers that connect to a database.
#pragma once

#include "postgres/server.h"

namespace gpuivfpq {

// Sets up the signal handlers, and attaches to the shared memory. It calls PostgreSQL directly.
void start_background_worker();

// Overrides the same settings as an autovacuum worker does, and turns off parallel workers. It ends
// the process if the database has been dropped. From then on the database's owner may terminate the
// process. With InvalidOid, only the shared catalogs can be read. `flags` are BGWORKER_BYPASS
// flags.
void connect_to_database(Oid database, uint32 flags = 0);
// Gives a setting a value that no configuration file, database or role can change.
void override_setting(const char* name, const char* value);

void reload_if_asked();

}  // namespace gpuivfpq
