// The library's entry point, the access method's handler, and the operator classes' functions.
#include "access/callbacks.h"
#include "catalog/options.h"
#include "catalog/vector_column.h"
#include "executor/batch_hooks.h"
#include "executor/batch_node.h"
#include "executor/candidate_node.h"
#include "executor/group_node.h"
#include "executor/node.h"
#include "planner/cost.h"
#include "planner/hooks.h"
#include "postgres/settings.h"
#include "training_queue/launch.h"

namespace gpuivfpq {
namespace {

// PostgreSQL works out the other properties from the handler's flags.
bool report_property(Oid /*index*/, int column, IndexAMProperty property, const char* /*name*/,
                     bool* result, bool* /*null*/) {
  *result = column == 1;
  return property == AMPROP_DISTANCE_ORDERABLE && column > 0;
}

}  // namespace
}  // namespace gpuivfpq

extern "C" {
PG_MODULE_MAGIC;

PGDLLEXPORT void _PG_init() {
  gpuivfpq::define_settings();
  gpuivfpq::define_options();
  gpuivfpq::install_planner_hooks();
  gpuivfpq::install_executor_hooks();
  gpuivfpq::register_trainer_if_preloaded();
  RegisterCustomScanMethods(&gpuivfpq::kNodeMethods);
  RegisterCustomScanMethods(&gpuivfpq::kGroupMethods);
  RegisterCustomScanMethods(&gpuivfpq::kCandidateMethods);
  RegisterCustomScanMethods(&gpuivfpq::kBatchMethods);
}
}

GPUIVFPQ_FUNCTION(gpuivfpq_handler) {
  using namespace gpuivfpq;
  IndexAmRoutine* method = makeNode(IndexAmRoutine);
  method->amstrategies = BTMaxStrategyNumber;
  method->amsupport = kRadiusFunction;
  method->amcanorderbyop = true;
  method->amcanmulticol = true;
  method->amsearcharray = true;
  method->amsearchnulls = true;
  method->amoptionalkey = true;  // so NULLs are indexed too
  method->amparallelvacuumoptions = VACUUM_OPTION_PARALLEL_BULKDEL;

  method->ambuild = build_index;
  method->ambuildempty = build_empty_index;
  method->ambuildphasename = build_phase_name;
  method->aminsert = insert_tuple;
  method->ambeginscan = begin_scan;
  method->amrescan = restart_scan;
  method->amgettuple = next_tuple;
  method->amendscan = end_scan;
  method->ambulkdelete = delete_tuples;
  method->amvacuumcleanup = finish_vacuum;
  method->amcostestimate = estimate_cost;
  method->amoptions = parse_options;
  method->amproperty = report_property;
  method->amvalidate = validate_class;
  PG_RETURN_POINTER(method);
}

#define GPUIVFPQ_CONSTANT(name, value) \
  GPUIVFPQ_FUNCTION(name) { PG_RETURN_INT32(static_cast<int32>(gpuivfpq::value)); }

GPUIVFPQ_CONSTANT(gpuivfpq_l2_metric, Metric::kEuclidean)
GPUIVFPQ_CONSTANT(gpuivfpq_ip_metric, Metric::kInnerProduct)
GPUIVFPQ_CONSTANT(gpuivfpq_cosine_metric, Metric::kCosine)
GPUIVFPQ_CONSTANT(gpuivfpq_real_type, ColumnType::kRealArray)
GPUIVFPQ_CONSTANT(gpuivfpq_vector_type, ColumnType::kVector)
GPUIVFPQ_CONSTANT(gpuivfpq_halfvec_type, ColumnType::kHalfvec)
