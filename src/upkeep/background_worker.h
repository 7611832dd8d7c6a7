// What the trainer and the watcher both do as background workers that connect to a database.
#pragma once

#include "postgres/server.h"

namespace gpuivfpq {

// Sets up the signal handlers, and attaches to the shared memory. It calls PostgreSQL directly.
void start_background_worker();

// Overrides the same settings as an autovacuum worker does, and turns off parallel workers. It ends
// the process if the database has been dropped.
void connect_to_database(Oid database);
// Gives a setting a value that no configuration file, database or role can change.
void override_setting(const char* name, const char* value);

void reload_if_asked();

}  // namespace gpuivfpq
