// Lets parallel workers share the outer rows of a subquery that searches. PostgreSQL keeps two
// kinds of subquery out of workers: one with a LIMIT, since each worker might get other rows, and
// one with parameters, which a worker might not be given. Neither matters where each outer row
// goes to one worker, which then sets those parameters itself.
//
// It raises PostgreSQL errors directly.
#pragma once

#include "postgres/server.h"

namespace gpuivfpq {

// PostgreSQL gives a scan workers by the table's pages, which say little where each row starts a
// search. This offers such a table a scan with workers by its rows.
void add_parallel_scan_path(PlannerInfo* root, RelOptInfo* table, const RangeTblEntry* entry);

// Takes a join whose inner side may be a LATERAL subquery.
void add_parallel_join_paths(PlannerInfo* root, RelOptInfo* join, RelOptInfo* outer,
                             RelOptInfo* inner, JoinType type, JoinPathExtraData* details);

// Takes the final relation of a query level, which may be a subquery in an expression.
void allow_subquery_in_workers(PlannerInfo* root, RelOptInfo* output);

}  // namespace gpuivfpq
