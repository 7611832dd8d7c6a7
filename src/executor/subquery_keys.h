// Reads the values of an "IN (SELECT ...)" from the hash table that PostgreSQL has built for it.
// That is how a row security policy names the permitted rows. The subquery does not run again.
//
// It raises PostgreSQL errors directly.
#pragma once

#include "postgres/server.h"

namespace gpuivfpq {

// Returns null unless one of the node's conditions has run this subplan into a hash table.
TupleHashTable find_hashed_subquery(const PlanState* node, int plan_id);

inline double key_count(TupleHashTable table) { return table->hashtab->members; }

// Returns the values as an array, which is the only thing that it leaves in the current context.
Datum keys_of(TupleHashTable table);

}  // namespace gpuivfpq
