// Only the calls to pg::guard() hold anything that has a destructor. The rest calls PostgreSQL
// directly.
#include "executor/batch_node.h"

#include <algorithm>
#include <utility>

#include "executor/hazards.h"
#include "executor/inner_searches.h"
#include "postgres/context_owned.h"
#include "postgres/custom_scan.h"
#include "postgres/settings.h"
#include "search/batched_rounds.h"

extern "C" {
#include <access/parallel.h>
}

namespace gpuivfpq {
namespace {

// Upper bound on the rows of a batch. A message fills sooner, unless the rows go to different
// partitions.
constexpr int64 kMostRows = 8 * kMostBatchQueries;
// A batch ends once its latest rows have this many more with nothing prepared than with something.
// Those may be the first for a partition, whose scan has yet to earn its credit.
constexpr int kMostUnpreparedRows = 4;

struct BufferedRow {
  TupleTableSlot* slot;
  List* expected;  // ExpectedSearches
};

struct Batch {
  MemoryContext memory;  // holds the rest
  BatchedRounds* rounds;
  List* rows;
  int returned;
};

struct BatchState {
  CustomScanState custom;
  MemoryContextCallback on_free;
  TupleDesc row_type;
  bool scrolls;

  bool connected;
  Demand demand;
  InnerSearches searches;
  Hazard hazard;  // of reading rows ahead, and of evaluating their searches' arguments
  bool settings_change;

  // While the rows of one batch are returned, the GPU works on the next.
  Batch current;
  Batch next;
  const BufferedRow* last_returned;  // null if that row was not buffered
  bool started;
  int64 rows_left;  // upper bound on those that may still be read from the input
  int64 returned;
  BatchCounts counts;
};

int live_nodes = 0;

BatchState& state_of(void* custom) { return *static_cast<BatchState*>(custom); }
PlanState* input_of(BatchState& node) { return outerPlanState(&node.custom); }

// Returns why the node must not read ahead, or null if it may.
const char* obstacle_of(const BatchState& node) {
  if (node.searches.empty()) return "the search's arguments cannot be evaluated early";
  if (node.scrolls) return "the cursor can scroll";
  if (node.settings_change) return "the statement calls set_config";
  if (node.hazard == Hazard::kSideEffects) return "reading outer rows may have side effects";
  if (node.hazard == Hazard::kIfUnneeded && node.demand.may_stop)
    return "the query may stop early, and further outer rows could fail or take long";
  return nullptr;
}

// A Limit tells a Sort below it how many rows it wants, but not through a CustomScan. Such a Sort
// has no more than those to give.
void pass_on_limit(BatchState& node) {
  node.rows_left = PG_INT64_MAX;
  const LimitState* limit = node.demand.limit;
  if (limit == nullptr) return;
  const bool bounded = !limit->noCount && limit->count <= PG_INT64_MAX - limit->offset;
  if (bounded) node.rows_left = limit->count + limit->offset;
  ExecSetTupleBound(bounded ? node.rows_left : -1, input_of(node));
}

// A scan that is read past its end would start again.
TupleTableSlot* read_row(BatchState& node) {
  TupleTableSlot* row = node.rows_left > 0 ? ExecProcNode(input_of(node)) : nullptr;
  node.rows_left = TupIsNull(row) ? 0 : node.rows_left - 1;
  return TupIsNull(row) ? nullptr : row;
}

// The parent's expressions were compiled for the input's kind of slot. The copy pins no page.
const BufferedRow& buffer_row(BatchState& node, Batch& batch, TupleTableSlot* row) {
  MemoryContext before = MemoryContextSwitchTo(batch.memory);
  auto* copy = static_cast<BufferedRow*>(palloc(sizeof(BufferedRow)));
  copy->slot = ExecCopySlot(MakeSingleTupleTableSlot(node.row_type, row->tts_ops), row);
  ExecMaterializeSlot(copy->slot);
  batch.rows = lappend(batch.rows, copy);
  MemoryContextSwitchTo(before);
  copy->expected = node.searches.expect(copy->slot, *batch.rounds, batch.memory);
  return *copy;
}

bool has_room(const Batch& batch) {
  const size_t bytes = MemoryContextMemAllocated(batch.memory, false) + batch.rounds->bytes();
  return !batch.rounds->is_full() && bytes < (static_cast<size_t>(work_mem) << 10) / 2;
}

// A batch has no more rows than have been returned, so a query that stops early wastes little.
void fill(BatchState& node, Batch& batch) {
  const int64 most = std::min(node.returned, kMostRows);
  if (most == 0 || node.rows_left == 0 || !node.searches.want_batches()) return;
  if (batch.memory == nullptr) {
    batch.memory = AllocSetContextCreate(node.custom.ss.ps.state->es_query_cxt, "gpuivfpq batch", 0,
                                         ALLOCSET_DEFAULT_INITSIZE, size_t{64} << 10);
  }
  batch.rounds =
      pg::guard([&] { return pg::make_owned<BatchedRounds>(batch.memory, node.counts); });
  int unprepared = 0;
  while (TupleTableSlot* row = read_row(node)) {
    const bool prepared = buffer_row(node, batch, row).expected != NIL;
    unprepared = prepared ? std::max(0, unprepared - 1) : unprepared + 1;
    if (list_length(batch.rows) >= most || unprepared >= kMostUnpreparedRows || !has_room(batch) ||
        !node.searches.want_batches())
      break;
  }
  pg::guard([&] { batch.rounds->submit(); });
}

void clear(Batch& batch) {
  if (batch.rounds == nullptr) return;
  for (int i = 0; i < list_length(batch.rows); ++i)
    ExecDropSingleTupleTableSlot(static_cast<BufferedRow*>(list_nth(batch.rows, i))->slot);
  MemoryContextReset(batch.memory);
  batch = {batch.memory, nullptr, NIL, 0};
}

// Tells the scans what has been prepared for this row, or with null that nothing has.
void set_current_row(BatchState& node, const BufferedRow* row) {
  const BufferedRow* last = std::exchange(node.last_returned, row);
  for (int i = 0; last != nullptr && i < list_length(last->expected); ++i)
    *static_cast<ExpectedSearch*>(list_nth(last->expected, i))->place = nullptr;
  for (int i = 0; row != nullptr && i < list_length(row->expected); ++i) {
    const auto* expected = static_cast<const ExpectedSearch*>(list_nth(row->expected, i));
    *expected->place = expected;
  }
}

TupleTableSlot* next_row(BatchState& node) {
  set_current_row(node, nullptr);
  if (node.current.returned == list_length(node.current.rows)) {
    clear(node.current);
    std::swap(node.current, node.next);
    const bool reads_ahead = obstacle_of(node) == nullptr;
    if (reads_ahead && node.current.rows == NIL) fill(node, node.current);
    if (node.current.rows == NIL) return read_row(node);
    if (reads_ahead) fill(node, node.next);
  }
  set_current_row(
      node, static_cast<const BufferedRow*>(list_nth(node.current.rows, node.current.returned++)));
  return node.last_returned->slot;
}

TupleTableSlot* execute(CustomScanState* custom) {
  BatchState& node = state_of(custom);
  if (!std::exchange(node.started, true)) pass_on_limit(node);
  if (node.scrolls) return ExecProcNode(input_of(node));
  TupleTableSlot* row = next_row(node);
  ++node.returned;
  return row;
}

// Parallel workers could take the last slot for a background worker, and leave none for the GPU's.
void start_gpu_worker_first(const EState* executor) {
  if (executor->es_plannedstmt->parallelModeNeeded && !IsParallelWorker() &&
      settings().device() != DeviceChoice::kCpu && settings().shared_worker)
    pg::guard(start_workers);
}

void begin(CustomScanState* custom, EState* executor, int flags) {
  BatchState& node = state_of(custom);
  PlanState& state = custom->ss.ps;
  PlanState* input = outerPlanState(custom) = ExecInitNode(outerPlan(state.plan), executor, flags);
  state.ps_ResultTupleDesc = ExecGetResultType(input);
  state.resultops = ExecGetResultSlotOps(input, &state.resultopsfixed);
  state.resultopsset = true;
  node.row_type = CreateTupleDescCopyConstr(state.ps_ResultTupleDesc);
  node.scrolls = (flags & EXEC_FLAG_BACKWARD) != 0;

  node.on_free.func = [](void*) { --live_nodes; };
  MemoryContextRegisterResetCallback(executor->es_query_cxt, &node.on_free);
  ++live_nodes;
  if ((flags & EXEC_FLAG_EXPLAIN_ONLY) == 0) start_gpu_worker_first(executor);
}

void rescan(CustomScanState* custom) {
  BatchState& node = state_of(custom);
  set_current_row(node, nullptr);
  clear(node.current);
  clear(node.next);
  node.returned = 0;
  pass_on_limit(node);
  if (input_of(node)->chgParam == nullptr) ExecReScan(input_of(node));
}

// The query's memory holds the batches, and freeing it abandons their messages.
void end(CustomScanState* custom) { ExecEndNode(outerPlanState(custom)); }

void explain(CustomScanState* custom, List* /*ancestors*/, ExplainState* output) {
  const BatchState& node = state_of(custom);
  if (const char* obstacle = obstacle_of(node))
    return ExplainPropertyText("Not Batched", obstacle, output);
  if (!output->analyze || node.searches.under_row_security()) return;
  ExplainPropertyUInteger("Batched Searches", nullptr, node.counts.rounds_taken, output);
  ExplainPropertyUInteger("Batches", nullptr, node.counts.messages, output);
}

constexpr CustomExecMethods kExecutorMethods = [] {
  CustomExecMethods methods{};
  methods.CustomName = kBatchName;
  methods.BeginCustomScan = begin;
  methods.ExecCustomScan = execute;
  methods.EndCustomScan = end;
  methods.ReScanCustomScan = rescan;
  methods.ExplainCustomScan = explain;
  return methods;
}();

Node* create_state(CustomScan* /*scan*/) {
  return pg::make_custom_state<BatchState>(kExecutorMethods);
}

}  // namespace

const CustomScanMethods kBatchMethods = {kBatchName, create_state};

bool batch_nodes_exist() { return live_nodes > 0; }

bool is_batch_node(const PlanState* plan) {
  return IsA(plan, CustomScanState) &&
         reinterpret_cast<const CustomScanState*>(plan)->methods == &kExecutorMethods;
}

void connect_batch_node(PlanState* plan, PlanState* parent, PlanState* statement,
                        const Demand& demand) {
  BatchState& node = state_of(plan);
  // WHERE CURRENT OF would not find a scan below this node, nor the row in it. A node that scrolls
  // holds no rows, so it can still go after it has started.
  if (demand.shows_position && (!node.started || node.scrolls) && outerPlanState(parent) == plan)
    outerPlanState(parent) = input_of(node);
  node.demand = demand;
  if (std::exchange(node.connected, true)) return;
  MemoryContext before = MemoryContextSwitchTo(plan->state->es_query_cxt);
  node.searches.find(parent);
  node.settings_change = calls_set_config(statement);
  node.hazard = std::max(hazard_of_reading(input_of(node)),
                         node.searches.may_fail() ? Hazard::kIfUnneeded : Hazard::kNone);
  MemoryContextSwitchTo(before);
}

}  // namespace gpuivfpq
