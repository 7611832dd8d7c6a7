#include "search/search.h"

#include <algorithm>
#include <utility>

#include "client/eviction.h"
#include "postgres/settings.h"
#include "search/ordered_scan.h"
#include "search/range_scan.h"
#include "search_samples/sampler.h"
#include "table/indexed_vectors.h"
#include "training_queue/requests.h"

namespace gpuivfpq {
namespace {

// With each later query, the rows that a query reranked count for this share of what they did.
constexpr double kRerankDecay = 0.95;

std::vector<char> copy_detoasted(Datum value) {
  varlena* plain = pg::call([&] { return PG_DETOAST_DATUM(value); });
  const auto* bytes = reinterpret_cast<const char*>(plain);
  std::vector<char> copy(bytes, bytes + VARSIZE(plain));
  if (PointerGetDatum(plain) != value) pfree(plain);
  return copy;
}

}  // namespace

Search::Search(Relation table, Relation index, Snapshot snapshot, MemoryContext memory)
    : index_(index),
      snapshot_(snapshot),
      column_(index),
      reranker_(table, index, snapshot, memory) {
  // A search keeps no pin that would stop VACUUM from reusing a TID that it holds.
  if (!IsMVCCSnapshot(snapshot))
    pg::fail(ERRCODE_FEATURE_NOT_SUPPORTED, "a gpuivfpq scan needs an MVCC snapshot");
  spec_.query_count = 0;
}

// The snapshot never changes, so clocks that were read once after it serve every later search too.
const std::shared_ptr<const OpenIndex>& Search::open_index() {
  if (!open_index_) {
    open_index_ = retry_if_replaced([&] { return std::make_shared<OpenIndex>(index_); });
    note_index_use(index_);
    evict_if_untrained(open_index_->file);
    if (awaits_training(reranker_.table(), open_index_->file, open_index_->summary))
      suggest_training(index_);
  }
  return open_index_;
}

const IndexFile& Search::file() { return open_index()->file; }

void Search::start(SearchSpec spec, std::optional<Delivery> delivery) {
  stop();
  spec_ = std::move(spec);
  delivery_ = delivery;
  prepare();
  submit();
}

// Rows that this snapshot does not see may have set the index's dimension. A standby may even see
// rows of a dimension that the primary has forgotten, so there the operator checks each row.
bool Search::has_wrong_dimensions(std::span<const float> query) {
  const uint32_t dimensions = file().meta().dimensions;
  return dimensions != 0 && query.size() != dimensions &&
         (column_.declared_dimensions() != 0 ||
          (!snapshot_->takenDuringRecovery && holds_vector(reranker_.table(), index_, snapshot_)));
}

std::unique_ptr<Scan> Search::make_scan(const SearchSpec& spec, std::span<const float> query,
                                        QueryReranker reranker) {
  // A threshold may hold far fewer rows than the LIMIT, and EXISTS reads only the first of them.
  if (spec.radius && recent_reranks_) reranker.expect(*recent_reranks_);
  if (spec.ordered)
    return std::make_unique<OrderedScan>(open_index(), query, spec, std::move(reranker));
  return std::make_unique<RangeScan>(open_index(), query, spec, std::move(reranker));
}

std::unique_ptr<Search::Query> Search::read_query(size_t number) {
  auto query = std::make_unique<Query>();
  query->number = number;
  std::optional<Datum> copy;
  std::span<const float> vector;
  if (const std::optional<Datum> value = spec_.query(number)) {
    query->value = copy_detoasted(*value);
    copy = PointerGetDatum(query->value.data());
    vector = column_.read(*copy);
  }
  std::function<void()> on_vector;
  if (copy && has_wrong_dimensions(vector)) {
    const uint32_t dimensions = file().meta().dimensions;
    if (spec_.filter.empty() && spec_.row_filter == nullptr)
      column_.require_dimensions(vector, dimensions);
    // As in a table scan, that is an error only if a row with a vector passes the filter.
    on_vector = [this, copy, dimensions] {
      column_.require_dimensions(column_.read(*copy), dimensions);
    };
  }
  query->scan = make_scan(spec_, vector, {reranker_, copy, std::move(on_vector)});
  return query;
}

BatchedRound* Search::batch_first_round(const SearchSpec& spec, BatchedRounds& rounds) {
  const std::optional<Datum> value = spec.query_count > 0 ? spec.query(0) : std::nullopt;
  if (!value || !column_.is_valid(*value)) return nullptr;
  credit_.spend();
  const std::unique_ptr<Scan> scan =
      make_scan(spec, column_.read(*value), {reranker_, std::nullopt});
  const EngineQuery* round = scan->first_round();
  return round != nullptr ? &rounds.add(open_index_, *round) : nullptr;
}

bool Search::take_batched_round(Scan& scan) {
  std::optional<EngineResult> result = spec_.batched_round->take(*open_index_, *scan.first_round());
  if (!result) {
    credit_.note_mismatch();
    return false;
  }
  credit_.note_first_round(*result, true);
  scan.accept(std::move(*result));
  return true;
}

// No message has more than kMostBatchQueries queries.
double Search::message_share(const Query& query) const {
  return std::max(share_of_message(*open_index_, *query.scan->first_round()),
                  1.0 / kMostBatchQueries);
}

// Reads further queries until the unsent rounds fill a message to the GPU.
void Search::prepare() {
  const size_t end = std::min(spec_.query_count, queries_read_ + kMostBatchQueries);
  double share = 0;
  for (const Query* query : unsent_) share += query->message_share;
  while (queries_read_ < end && share < 1) {
    Query& query = *queries_.emplace_back(read_query(queries_read_++));
    query.awaits_round = query.scan->first_round() != nullptr;
    if (!query.awaits_round) continue;
    share += query.message_share = message_share(query);
    unsent_.push_back(&query);
  }
}

// Sends as many of the unsent rounds as fit in one message.
void Search::submit() {
  if (unsent_.empty()) return;
  if (spec_.batched_round != nullptr && take_batched_round(*unsent_.front()->scan)) {
    unsent_.front()->awaits_round = false;
    return unsent_.clear();
  }
  auto end = unsent_.begin() + 1;
  for (double share = unsent_.front()->message_share; end != unsent_.end(); ++end) {
    share += (*end)->message_share;
    if (share > 1) break;
  }
  sent_.assign(unsent_.begin(), end);
  unsent_.erase(unsent_.begin(), end);
  // The queries of one message must have one precision, and agree on a vector scan.
  std::ranges::sort(sent_, {}, [](const Query* query) {
    const EngineQuery& round = *query->scan->first_round();
    return std::pair(round.precision, round.vectors.scan);
  });
  std::vector<EngineQuery> rounds(sent_.size());
  std::ranges::transform(sent_, rounds.begin(),
                         [](const Query* query) { return *query->scan->first_round(); });
  batch_.emplace(*open_index_, std::move(rounds)).submit();
}

// Returns a result for each query of sent_.
std::vector<EngineResult> Search::wait() {
  if (!batch_) return {};
  while (spec_.while_waiting && batch_->is_under_way() && spec_.while_waiting()) pg::poll();
  try {
    std::vector<EngineResult> results = batch_->wait();
    batch_.reset();
    credit_.note_first_round(results.front(), false);
    return results;
  } catch (const GenerationReplaced&) {
    // A training has replaced the pages. Each scan that exists finds that out for itself, and
    // starts over, while later queries use the new generation from the start.
    batch_.reset();
    sent_.clear();
    unsent_.clear();
    for (const auto& query : queries_) query->awaits_round = false;
    open_index_.reset();
    return {};
  }
}

// Waits for the message that is under way, and sends the next one before it hands out the results.
void Search::exchange() {
  prepare();
  std::vector<EngineResult> results = wait();
  const std::vector<Query*> answered = std::exchange(sent_, {});
  submit();
  for (size_t i = 0; i < answered.size(); ++i) {
    Query& query = *answered[i];
    query.scan->accept(std::move(results[i]));
    // A lone scan runs its further rounds itself, and only if its rows are still wanted.
    query.awaits_round = spec_.query_count > 1 && query.scan->has_started_over();
    if (!query.awaits_round) continue;
    query.message_share = message_share(query);
    unsent_.insert(std::ranges::upper_bound(unsent_, query.number, {}, &Query::number), &query);
  }
  if (!batch_) submit();
}

// Only an answer that an engine's candidates made is approximate. The watcher cannot read another
// session's temporary table, and reads a table by ranges of blocks.
void Search::offer_to_watcher(const Query& query) {
  const ScanStatistics& statistics = query.scan->statistics();
  if (!delivery_ || !settings().watch_recall || spec_.target_recall >= 1 ||
      statistics.rounds() == 0 || statistics.ranked_sets > 0 || !open_index_ ||
      (query.returned == 0 && !query.exhausted) || RelationUsesLocalBuffers(index_) ||
      !pg::is_heap(reranker_.table()))
    return;
  // A stream is checked as deeply as it was read. If it ran out, it may have missed the rest.
  const uint64_t k =
      spec_.k.value_or(std::max(query.returned, query.exhausted ? spec_.expected_rows : 0));
  if (k == 0 || k > kMostSampledRows) return;
  const SearchParameters parameters{
      .k = static_cast<uint32_t>(k),
      .delivery = *delivery_,
      .target_recall = spec_.target_recall,
      .radius = spec_.radius ? std::optional(spec_.radius->most) : std::nullopt,
      .use_fine_codes = spec_.use_fine_codes,
      .max_table_reads = spec_.max_table_reads,
      .probes = settings().probes,
      .lookup_table = settings().lookup_table(),
      .used_shared_worker = statistics.gpu_rounds > 0 && settings().shared_worker};
  maybe_sample(open_index_->file, parameters, spec_.filter, query.value);
}

void Search::finish_query() {
  const std::unique_ptr<Query> query = std::move(queries_.front());
  queries_.pop_front();
  query->scan->finish();
  const ScanStatistics& statistics = query->scan->statistics();
  finished_ += statistics;
  if (!spec_.counted) return;
  recent_reranks_ = std::max(static_cast<double>(statistics.rows_reranked),
                             kRerankDecay * recent_reranks_.value_or(0));
  pg::call([&] { pgstat_count_index_scan(index_); });
  statistics.report(index_);
  offer_to_watcher(*query);
}

// Every removal of an entry also changes a stripe's root, so those pages stand for the whole
// index.
void Search::test_for_old_snapshot() {
  retry_if_replaced([&] {
    const IndexFile file(index_);
    for (uint32_t stripe = 0; stripe < file.meta().stripes; ++stripe) {
      const LockedPage page = file.lock_root(stripe, BUFFER_LOCK_SHARE);
      pg::call([&] { pg::test_for_old_snapshot(snapshot_, index_, page.page()); });
    }
  });
}

std::optional<Search::Row> Search::next() {
  while (!queries_.empty() || queries_read_ < spec_.query_count) {
    while (queries_.empty() || queries_.front()->awaits_round) exchange();
    Query& query = *queries_.front();
    query.begun = true;
    const std::optional<RankedRow> row = query.scan->next();
    if (pg::is_past_threshold(snapshot_)) test_for_old_snapshot();
    if (row) {
      ++query.returned;
      return Row{*row, query.number};
    }
    query.exhausted = true;
    finish_query();
  }
  reranker_.unpin();
  return std::nullopt;
}

void Search::stop() {
  batch_.reset();
  sent_.clear();
  unsent_.clear();
  if (is_reading_rows()) finish_query();
  queries_.clear();
  queries_read_ = spec_.query_count = 0;
}

void Search::close() {
  stop();
  reranker_.close();
}

ScanStatistics Search::statistics() const {
  ScanStatistics totals = finished_;
  if (is_reading_rows()) totals += queries_.front()->scan->statistics();
  totals.pages_prefetched = reranker_.pages_prefetched();
  return totals;
}

}  // namespace gpuivfpq
