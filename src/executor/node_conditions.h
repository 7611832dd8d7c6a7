// Evaluates the planner node's conditions and its output on table rows. The early conditions need
// no distance, so they are tested before a row's vector is read.
//
// It raises PostgreSQL errors directly, and holds only palloc'd memory.
#pragma once

#include "executor/node_plan.h"
#include "postgres/distance.h"

namespace gpuivfpq {

class NodeConditions {
 public:
  void prepare(CustomScanState* node, const NodePlan& plan);

  const PlanState* node() const { return &node_->ss.ps; }
  bool has_early() const { return rechecks_ != nullptr || early_ != nullptr; }
  bool has_late() const { return late_ != nullptr; }
  // These return whether testing a row twice might give another answer, or repeat a side effect.
  bool early_is_volatile() const { return early_volatile_; }
  bool late_is_volatile() const { return late_volatile_; }
  // Returns whether the early conditions use one of these parameters.
  bool early_depends_on(const Bitmapset* parameters) const;

  bool meets_early(TupleTableSlot* row);
  // Takes the node's distance, prepared for table rows.
  Distance evaluate_distance(ExprState* distance, TupleTableSlot* row);
  bool meets_late(TupleTableSlot* row, Distance distance);
  // Returns the node's output for a row. It is valid until another row is tested or projected.
  TupleTableSlot* project(TupleTableSlot* row, Distance distance);
  // Returns the distance in the node's scan tuple.
  Distance current_distance() const;

 private:
  ProjectionInfo* build_projection(const Bitmapset* wanted) const;
  void store_scan_tuple(ProjectionInfo* projection, TupleTableSlot* row, Distance distance);
  bool meets(ExprState* quals);

  CustomScanState* node_ = nullptr;
  bool counts_rejections_ = false;
  bool early_volatile_ = false;
  bool late_volatile_ = false;
  Bitmapset* early_parameters_ = nullptr;
  ExprState* rechecks_ = nullptr;
  ExprState* early_ = nullptr;
  ExprState* late_ = nullptr;
  ProjectionInfo* to_scan_tuple_ = nullptr;
  ProjectionInfo* to_early_tuple_ = nullptr;  // fills only the columns that early conditions use
};

}  // namespace gpuivfpq
