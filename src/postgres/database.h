// What background workers need to know of the current database.
#pragma once

#include <string>

#include "postgres/server.h"

namespace gpuivfpq::pg {

// Raises PostgreSQL errors directly.
Oid database_owner();

// Returns whether a command such as DROP DATABASE waits for this process to leave its database.
bool database_has_waiter();

// Returns "database.schema.name", for the log.
std::string full_name(Relation relation);

}  // namespace gpuivfpq::pg
