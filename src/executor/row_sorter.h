// Sorts the planner node's scan tuples by their distances, as a Sort would. The node turns to it
// when so many rows are wanted that reading them in the index's order costs more than reading them
// all.
//
// It raises PostgreSQL errors directly. It holds resources of PostgreSQL's: end() releases them, or
// else an abort does.
#pragma once

#include "executor/node_plan.h"

extern "C" {
#include <utils/tuplesort.h>
}

namespace gpuivfpq {

class RowSorter {
 public:
  bool is_active() const { return sort_ != nullptr; }

  void begin(CustomScanState* node, SpecialOrder order);
  // Adds the node's current scan tuple.
  void add();
  void sort() { tuplesort_performsort(sort_); }
  // Returns the node's output for the next row, or null.
  TupleTableSlot* next();
  void end();

 private:
  CustomScanState* node_ = nullptr;
  bool negates_ = false;
  Tuplesortstate* sort_ = nullptr;
  // Both have the scan tuple's columns, and then its sort key and its TID.
  TupleTableSlot* input_ = nullptr;
  TupleTableSlot* output_ = nullptr;
};

}  // namespace gpuivfpq
