#include "executor/node_search.h"

#include <cmath>
#include <utility>

#include "keys/scan_keys.h"
#include "postgres/context_owned.h"
#include "postgres/settings.h"

extern "C" {
#include <access/heaptoast.h>
#include <storage/predicate.h>
}

namespace gpuivfpq {
namespace {

// Stands for a LIMIT that is NULL.
constexpr uint64_t kAllRows = INT64_MAX;

bool came_in_earlier_pass(const NodeState& node, Distance distance) {
  return node.pass == DistanceKind::kAny && ((node.order.nulls_first && distance.is_null()) ||
                                             (node.order.nan_first && distance == Distance(NAN)));
}

bool test_row(NodeState& node, const RankedRow& row) {
  if (node.plan.mode == NodeMode::kCursor && row.distance < node.distance) return false;
  if (came_in_earlier_pass(node, row.distance)) return false;
  pgstat_count_index_tuples(node.index, 1);
  pgstat_count_heap_fetch(node.index);
  if (!node.conditions.has_late()) return true;
  TupleTableSlot* slot = node.search->reranker().fetch(row.id);
  return slot != nullptr &&
         pg::call([&] { return node.conditions.meets_late(slot, row.distance); });
}

// A negative LIMIT has already failed in the Limit above.
uint64_t evaluate_k(NodeState& node, ExprContext* context) {
  bool null = true;
  const Datum k = node.k == nullptr ? 0 : ExecEvalExprSwitchContext(node.k, context, &null);
  return null ? kAllRows : DatumGetInt64(k);
}

JoinFilter* join_of(const NodeState& node) {
  return node.group != nullptr && !node.plan.has_late_policy ? node.group->join : nullptr;
}

void open_search(NodeState& node) {
  const EState* executor = node.custom.ss.ps.state;
  pg::call([&] { PredicateLockRelation(node.index, executor->es_snapshot); });
  node.search = pg::make_owned<Search>(executor->es_query_cxt, node.custom.ss.ss_currentRelation,
                                       node.index, executor->es_snapshot, executor->es_query_cxt);
  JoinFilter* join = join_of(node);
  if (node.conditions.has_early() || join != nullptr) {
    List* children = node.custom.custom_ps;
    auto* bitmap = children != NIL ? static_cast<PlanState*>(linitial(children)) : nullptr;
    node.filter = pg::make_owned<NodeFilter>(
        executor->es_query_cxt,
        NodeFilter::Parts{node.plan, node.conditions, node.search->reranker(), bitmap, join,
                          *node.nodes_in_query});
  }
  node.fallback = pg::make_owned<SortFallback>(
      executor->es_query_cxt,
      SortFallback::Parts{&node.custom, node.conditions, node.search->reranker(), node.filter,
                          node.distance_of_row, *node.nodes_in_query});
}

SearchSpec read_spec(NodeState& node, ExprContext* context) {
  ScanKeyData order{};
  std::span<const ScanKeyData> keys;
  pg::call([&] {
    if (node.expected != nullptr && node.expected->has_query_for(context)) {
      order.sk_argument = node.expected->query;
    } else {
      evaluate_argument(order, node.query, context);
    }
    keys = node.keys.evaluate(context);
  });
  const IndexFile& file = node.search->file();
  MemoryContext before = MemoryContextSwitchTo(context->ecxt_per_tuple_memory);
  SearchSpec spec = read_keys(file, keys, &order);
  MemoryContextSwitchTo(before);
  return spec;
}

// A LIMIT may turn out to be NULL, and a cached plan may outlive the setting. The query is then no
// top-k, and the search stays exact. A volatile LIMIT may be NULL unseen, which matters only under
// a radius: any other search that is read to its end returns every row.
bool is_approximate(const NodeState& node, const SearchSpec& spec, uint64_t k) {
  switch (node.plan.mode) {
    case NodeMode::kTopK:
    case NodeMode::kStream:
      return node.k != nullptr ? k != kAllRows : !spec.radius;
    case NodeMode::kCursor:
      return settings().approximate_cursors;
    default:
      return false;
  }
}

DistanceKind pass_after(SpecialOrder order, std::optional<DistanceKind> done) {
  if (!done && order.nulls_first) return DistanceKind::kNull;
  return done != DistanceKind::kNan && order.nan_first ? DistanceKind::kNan : DistanceKind::kAny;
}

// A sort would evaluate a volatile late condition again, and reads rows that the index may lack.
bool may_sort(const NodeState& node, const SearchSpec& spec) {
  return node.plan.may_sort && node.plan.mode != NodeMode::kRange &&
         !node.conditions.late_is_volatile() && node.plan.covers_early_quals &&
         spec.max_table_reads == 0 && spec.query_count > 0;
}

// An index condition may end a search long before its LIMIT, and a join may keep few rows.
bool should_sort_at_once(const NodeState& node, const SearchSpec& spec) {
  const JoinFilter* join = join_of(node);
  return !spec.radius && spec.filter.empty() && (join == nullptr || join->has_source()) &&
         node.fallback->is_cheaper_for(spec.expected_rows, spec.toasted);
}

// Returns nothing if the answer depends on conditions that the watcher cannot apply.
std::optional<Delivery> repeatable_delivery(const NodeState& node, const SearchSpec& spec) {
  if (!node.plan.index_applies_quals || join_of(node) != nullptr ||
      (node.conditions.has_late() && !spec.radius))
    return std::nullopt;
  if (node.plan.mode == NodeMode::kCursor) return Delivery::kSkippingLate;
  return spec.k ? Delivery::kSorted : Delivery::kAsFound;
}

void describe_pass(const NodeState& node, uint64_t k, DistanceKind pass, SearchSpec& spec) {
  if (is_approximate(node, spec, k)) {
    spec.target_recall = settings().target_recall;
    spec.max_table_reads = settings().max_scan_rows;
  }
  if (node.plan.mode == NodeMode::kTopK && k != kAllRows) spec.k = k;
  spec.only = pass;
  spec.ordered = node.plan.mode != NodeMode::kRange && pass == DistanceKind::kAny;
  spec.counted = pass == DistanceKind::kAny;
  if (node.k != nullptr) spec.expected_rows = k / (node.group != nullptr ? node.group->size : 1);
  spec.toasted = node.plan.toasted || node.search->vector_bytes() > TOAST_TUPLE_THRESHOLD;
}

void start_next_pass(NodeState& node) {
  ExprContext* context = node.custom.ss.ps.ps_ExprContext;
  const uint64_t k = pg::call([&] { return evaluate_k(node, context); });
  SearchSpec spec = read_spec(node, context);
  const bool first = !std::exchange(node.started, true);
  if (first) {
    node.returned = 0;
    node.most_rows = node.plan.mode == NodeMode::kExact ? k : kAllRows;
    // All distances from NULL are NULL, and so in order however they come.
    node.order = spec.query_count > 0 && spec.query(0) ? node.plan.order : SpecialOrder{};
  }
  node.pass = pass_after(node.order, first ? std::nullopt : std::optional(node.pass));
  describe_pass(node, k, node.pass, spec);
  spec.test = [&node](const RankedRow& row) { return test_row(node, row); };
  if (node.expected != nullptr) spec.batched_round = node.expected->round;
  if (node.filter != nullptr) node.filter->attach(spec);
  node.distance = Distance::lowest();

  const bool sorts = may_sort(node, spec);
  if (first && sorts && should_sort_at_once(node, spec))
    return node.fallback->sort(node.order, node.distance);
  node.may_fall_back = sorts && !spec.toasted;
  if (node.may_fall_back) spec.before_read = [&node] { node.fallback->check(); };
  const std::optional<Delivery> delivery = repeatable_delivery(node, spec);
  node.search->start(std::move(spec), delivery);
}

TupleTableSlot* search_for_row(NodeState& node) {
  while (!node.fallback->has_sorted()) {
    if (const std::optional<Search::Row> row = node.search->next()) {
      node.distance = row->distance;
      if (TupleTableSlot* slot = node.search->reranker().fetch(row->id)) return slot;
    } else if (node.pass != DistanceKind::kAny) {
      start_next_pass(node);
    } else {
      break;
    }
  }
  return nullptr;
}

// Returns null if the node has turned to a sort.
TupleTableSlot* search_within_allowance(NodeState& node) {
  SortFallback& fallback = *node.fallback;
  try {
    fallback.resume();
    fallback.check();
    TupleTableSlot* row = search_for_row(node);
    fallback.pause();
    if (row != nullptr) fallback.note_returned(row);
    return row;
  } catch (const SortFallback::Due&) {
    fallback.pause();
    node.search->stop();
  }
  // The sort would also find the rows that an approximate search has missed. Where nothing above
  // restores the order, those that are nearer than the last row returned must stay out.
  const bool keeps_order = node.plan.mode == NodeMode::kCursor ||
                           (node.plan.mode == NodeMode::kTopK && node.pass == DistanceKind::kAny);
  fallback.sort(node.order, keeps_order ? node.distance : Distance::lowest());
  return nullptr;
}

}  // namespace

void submit_search(NodeState& node) {
  if (node.search == nullptr) open_search(node);
  start_next_pass(node);
}

// Conditions that changed for the last search will change again, and their set will be forgotten.
SearchSpec foresee_search(NodeState& node, ExprContext* context) {
  const uint64_t k = pg::call([&] { return evaluate_k(node, context); });
  SearchSpec spec = read_spec(node, context);
  describe_pass(node, k, DistanceKind::kAny, spec);
  if (node.filter != nullptr && !node.conditions_changed) spec.row_filter = node.filter->preview();
  return spec;
}

// A Limit does not tell the nodes below it when it has had enough, and a cursor may then stay open
// for long. So a row's page stays pinned only in a range search, whose next row often lies there.
TupleTableSlot* next_found_row(NodeState& node) {
  TupleTableSlot* row = node.may_fall_back ? search_within_allowance(node) : search_for_row(node);
  if (row != nullptr && node.plan.mode != NodeMode::kRange) node.search->reranker().unpin();
  return row;
}

}  // namespace gpuivfpq
