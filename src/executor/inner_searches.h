// The searches that a node starts for each of its outer rows: those on the inner side of a nested
// loop, or in its subqueries. It works out their first rounds for a row that is yet to come.
//
// It raises PostgreSQL errors directly, and holds only palloc'd memory.
#pragma once

#include "executor/expected_search.h"

namespace gpuivfpq {

class BatchedRounds;

class InnerSearches {
 public:
  // Finds the searches whose arguments can be evaluated early. Call it before the query runs.
  void find(PlanState* parent);

  bool empty() const { return scans_ == NIL; }
  // Returns whether evaluating their arguments may raise an error. The parent would then raise it
  // too, if it came to that row.
  bool may_fail() const { return may_fail_; }
  bool under_row_security() const;
  // Returns whether expect() could add a round.
  bool want_batches() const;

  // Adds the rounds for an outer row, and returns a list of ExpectedSearches in `memory`. It
  // changes the parameters that the parent sets, so the parent must be done with its last row.
  List* expect(TupleTableSlot* row, BatchedRounds& rounds, MemoryContext memory);

 private:
  struct Step;
  struct Forecast;

  void add_inner_plan(PlanState* plan, List* parameters, bool always);
  bool can_evaluate(const void* expression, bool always);
  Step* find_steps(PlanState* plan, List* parameters, bool always);
  void follow(const Step& step, Forecast& forecast);
  void expect_search(const Step& step, Forecast& forecast);

  EState* executor_ = nullptr;
  ExprContext* context_ = nullptr;
  List* first_steps_ = NIL;  // one for each inner plan
  List* scans_ = NIL;        // planner nodes and Index Scans
  bool may_fail_ = false;
};

}  // namespace gpuivfpq
