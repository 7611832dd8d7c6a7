// Tells whether a query could notice that some of its work is done early, or for rows that it never
// comes to need. Where it cannot tell, it assumes so. Ask before the query has begun to run.
//
// It raises PostgreSQL errors directly.
#pragma once

#include "postgres/server.h"

namespace gpuivfpq {

// In rising order.
enum class Hazard {
  kNone,
  kIfUnneeded,  // it may raise an error or take long, which matters only if it was not needed
  kSideEffects,
};

// Judges evaluating an expression of this query, once it has been evaluated for another row.
Hazard hazard_of_expression(const EState* executor, const void* expression);

// Judges reading further rows from a plan that has returned its first.
Hazard hazard_of_reading(PlanState* plan);

// Returns whether the plan or any of its children calls set_config. A stable function, such as
// current_setting, may then give another value if it is called early.
bool calls_set_config(PlanState* plan);

// Returns the init plan that is yet to set this node's value, if the node is a parameter; or null.
const SubPlanState* init_plan_of(const EState* executor, const Node* node);

// Returns whether the child is one of the plan's subqueries, and not an input.
bool is_subquery_of(const PlanState* plan, const PlanState* child);

// Returns whether an Append's inputs are the partitions or children of one table.
bool appends_partitions(const PlanState* append);

// Returns whether the plan reads all of its input before it returns a row.
bool reads_input_first(const PlanState* plan);

}  // namespace gpuivfpq
