// What background workers need to know of the current database.
#pragma once

#include <string>

#include "postgres/server.h"

namespace gpuivfpq::pg {

// Lets whoever may signal the processes of the database's current owner signal this one, as DROP
// DATABASE WITH (FORCE) demands. This process gains and loses no right. The function needs a
// transaction, and raises PostgreSQL errors directly.
void let_database_owner_signal();

// Returns whether a command such as DROP DATABASE waits for this process to leave its database.
bool database_has_waiter();

// Returns "database.schema.name", for the log.
std::string full_name(Relation relation);

}  // namespace gpuivfpq::pg
