#include "search/ordered_scan.h"

#include <algorithm>
#include <cinttypes>
#include <cmath>
#include <utility>

#include "postgres/settings.h"

namespace gpuivfpq {
namespace {

constexpr Progress kStart{0, -INFINITY};
// Each further round asks for this many times the candidates, or the lists, of the one before.
constexpr uint32_t kGrowth = 4;
// Most radii hold few rows, and the worker treats a request for more than this as a large search.
constexpr uint32_t kFirstCountWithinRadius = 1024;
// A scan reranks several candidates for each row that it returns, so this many dead rows or freed
// slots count as one rank of depth.
constexpr uint64_t kDeadRowsPerRank = 4;
// When most candidates are rejected, a round is sized for the depth that the pass rate so far
// suggests, but for no more than this many times the depth reached.
constexpr uint64_t kMostDepthGrowth = 16;
constexpr uint64_t kCandidatesPerRank = 3;
// While most candidates are rejected, their rows are asked for this many places ahead.
constexpr size_t kPrefetchDistance = 8;

// All copies of one vector have a lower bound just short of their distance, so all of them would be
// read before the first is returned. An approximate scan stops waiting after this many in a row.
constexpr uint64_t kTiesBeforeReturning = 256;
// It does so only if the bound is short by no more than this share of the distance. A lower bound
// than that leaves room for rows that are really nearer.
constexpr double kTieTolerance = 1e-3;

}  // namespace

OrderedScan::OrderedScan(std::shared_ptr<const OpenIndex> index, std::span<const float> query,
                         const SearchSpec& spec, RowPrefetcher& table, Rerank rerank)
    : spec_(spec), query_(query.begin(), query.end()), table_(table), rerank_(std::move(rerank)) {
  start_on(std::move(index));
  if (filter_.narrow_before_search(*index_, prepared_ ? stage_.probes : 0)) use_filter_rows();
}

// The rows that have been reranked stay valid from one generation to the next.
void OrderedScan::start_on(std::shared_ptr<const OpenIndex> index) {
  replace_result({});
  prepared_.reset();
  index_ = std::move(index);
  coded_bound_ = Distance::lowest();
  enter(Part::kUncoded);
  if (!index_->model || query_.size() != file().meta().dimensions) return;

  const auto constant = prepared_.emplace(index_->model->profile(), query_).constant_bound();
  if (constant || is_mostly_empty(*index_)) {
    coded_bound_ = Distance(constant.value_or(-INFINITY));
    prepared_.reset();
    return;
  }
  target_ = {spec_.target_recall, static_cast<uint32_t>(settings().probes),
             spec_.use_fine_codes && spec_.target_recall < 1 && file().meta().shape.refined != 0,
             !filter_.engine_filter().empty()};
  passing_rows_ = index_->summary.coded_rows;
  stage_ = stage_for(kStart);
  first_probes_ = stage_.probes;
  depth_of_lists_ = stage_.until.depth;
  start_stage();
  // Starting as widely as k rows need saves rounds, unless a radius ends the scan long before k.
  if (spec_.k > 0 && !spec_.radius) widen_for(*spec_.k - 1, -INFINITY);
}

// Widening.

Stage OrderedScan::stage_for(const Progress& progress) const {
  return stage_at(index_->model->profile(), target_, passing_rows_, progress);
}

// A new margin changes every key, and new lists add rows at any key, so the stage starts from the
// lowest key again.
void OrderedScan::start_stage() {
  const uint32_t lists = file().meta().shape.lists;
  round_ = prepared_->engine_query(stage_.margin, settings().lookup_table());
  round_.filter = filter_.engine_filter();
  round_.refine = target_.fine_codes;
  // Fine-code distances reach the user, so remove the rounding allowance.
  if (target_.fine_codes) round_.scoring.ceiling = 1;
  round_.probes = stage_.probes;
  round_.count = stage_.candidates;
  if (!round_.filter.empty()) {
    round_.min_passing_rows =
        std::max<uint64_t>(index_->summary.coded_rows * stage_.probes / lists, round_.count);
  }
  if (spec_.radius && stage_.margin >= 1 && stage_.probes == lists) {
    round_.limit = prepared_->limit(round_.scoring, spec_.radius->most.value());
    round_.count = std::min(round_.count, kFirstCountWithinRadius);
  }
  replace_result({});
  freed_slots_ = 0;
}

void OrderedScan::widen_for(uint64_t depth, double distance) {
  const Progress progress{depth, prepared_->rank(distance)};
  if (stage_.covers(progress)) return;
  const Stage before = std::exchange(stage_, stage_for(progress));
  stage_.margin = std::max(stage_.margin, before.margin);
  stage_.probes = std::max(stage_.probes, before.probes);
  if (stage_.probes != before.probes || stage_.margin != before.margin) start_stage();
}

// Dead rows and freed slots count as depth, since they show that the index was denser when it was
// calibrated. This may lower the bound.
void OrderedScan::widen_to_return(Distance distance) {
  if (!in_key_order()) return;
  widen_for(std::max(depth_, (invisible_rows_ + most_freed_slots_) / kDeadRowsPerRank),
            distance.value());
  widen_for_rejections();
}

// A row that comes after many rejected ones lies as deep in the lists as if they had passed. Its
// key is no less accurate for that, so the margin goes by the rows that passed.
void OrderedScan::widen_for_rejections() {
  if (filter_.rejected() == 0) return;
  // The scan reads ahead, and the rows that it rejects there lie beyond those that it will return.
  const uint64_t wanted = std::min(std::max(spec_.expected_rows, depth_ + 1), passing_rows_ + 1);
  const uint64_t depth = depth_ + filter_.rejected() * wanted / std::max(wanted, filter_.passed());
  if (depth < depth_of_lists_) return;
  const uint64_t expected = std::clamp(wanted * filter_.rejected() / (filter_.passed() + 1), depth,
                                       kMostDepthGrowth * depth);
  const Stage deeper = stage_for({expected, -INFINITY});
  depth_of_lists_ = deeper.until.depth;
  if (deeper.probes <= stage_.probes) return;
  stage_.probes = deeper.probes;
  stage_.candidates = std::clamp<uint64_t>(kCandidatesPerRank * expected, stage_.candidates,
                                           std::max(stage_.candidates, deeper.candidates));
  start_stage();
}

bool OrderedScan::finds_filter_rows() {
  return filter_.mostly_rejects() && !filter_.ranks_all() &&
         filter_.narrow_if_due(*index_, prepared_ ? first_probes_ : 0,
                               needs_round() ? stage_.probes : 0);
}

// Goes on among the rows of the filter's new set. The reranked rows stay.
void OrderedScan::use_filter_rows() {
  if (!filter_.ranks_all()) return start_on(index_);
  replace_result({});
  prepared_.reset();
  enter(Part::kListed);
  listed_ = PrefetchingCursor(*filter_.rows());
}

void OrderedScan::accept(EngineResult result) {
  statistics_.add_round(result);
  if (result.source != result_.source) freed_slots_ = 0;
  replace_result(std::move(result));

  const uint32_t lists = file().meta().shape.lists;
  if (result_.counts.passed < round_.min_passing_rows) {
    // The engine probed every list in search of enough passing rows. From here the scan deepens as
    // it would on an index of only those rows.
    passing_rows_ = result_.counts.passed;
    stage_.probes = lists;
    stage_.until.depth = std::min(stage_.until.depth, stage_for(kStart).until.depth);
  }
  // The last rows of the probed lists are farther than many rows of the other lists.
  if (result_.exhausted && stage_.probes < lists) {
    stage_.probes = std::min(lists, stage_.probes * kGrowth);
    start_stage();
  }
}

// Candidates.

void OrderedScan::enter(Part part) {
  part_ = part;
  walk_ = {};
  const auto walk_codeless_list = [this](RowKind kind) {
    const uint32_t list = file().meta().codeless_list(kind);
    walk_ = {list, list + 1, index_->summary.codeless[static_cast<size_t>(kind)]};
  };
  if (part == Part::kUncoded) {
    walk_codeless_list(RowKind::kUncoded);
  } else if (part == Part::kUndefined) {
    walk_codeless_list(RowKind::kUndefined);
  } else if (part == Part::kNull) {
    walk_codeless_list(RowKind::kNull);
  } else if (part == Part::kCoded && file().meta().trained() && !prepared_) {
    walk_ = {0, file().meta().shape.lists, file().read_entry(0)};
  }
}

// No candidate that is still to come is nearer than this, as surely as the stage's margin says.
Distance OrderedScan::lower_bound() const {
  if (query_.empty()) return Distance::null();
  if (part_ == Part::kListed && !listed_.done()) return Distance::lowest();
  if (part_ >= Part::kNull) return Distance::null();
  if (part_ == Part::kUndefined) return Distance(NAN);
  if (part_ == Part::kCoded && !prepared_) return coded_bound_;
  const auto& candidates = result_.candidates;
  if (part_ == Part::kUncoded || candidates.empty()) return Distance::lowest();
  const Key key = candidates[std::min(taken_, candidates.size() - 1)].position.key;
  return Distance(prepared_->bound(round_.scoring, key));
}

// Most scans end within their first result, and so never fill the set.
void OrderedScan::replace_result(EngineResult result) {
  for (const Candidate& taken : std::span(result_.candidates).first(std::exchange(taken_, 0))) {
    seen_.add(taken.id);
  }
  result_ = std::move(result);
  prefetched_ = 0;
}

void OrderedScan::run_next_round() {
  if (!result_.candidates.empty()) {
    round_.from = result_.candidates.back().position;
    ++round_.from.row;
    round_.count = std::min(round_.count, UINT32_MAX / kGrowth) * kGrowth;
  }
  accept(std::move(EngineBatch(*index_, {round_}, result_.source).wait().front()));
}

std::optional<OrderedScan::RerankCandidate> OrderedScan::step_by_key() {
  if (taken_ == result_.candidates.size()) {
    run_next_round();
    return std::nullopt;
  }
  prefetch_candidates();
  const Candidate& candidate = result_.candidates[taken_++];
  if (candidate.id == kNoRow) most_freed_slots_ = std::max(most_freed_slots_, ++freed_slots_);
  if (!is_new(candidate.id)) return std::nullopt;
  if (!target_.fine_codes) return RerankCandidate{candidate.id, std::nullopt};
  return RerankCandidate{candidate.id, prepared_->distance(candidate.refined)};
}

// Moves on by one candidate, page, round or part. A part that lies beyond the radius is skipped.
std::optional<OrderedScan::RerankCandidate> OrderedScan::step() {
  const bool part_done = in_key_order() ? taken_ == result_.candidates.size() && result_.exhausted
                                        : walk_.done() && listed_.done();
  if (part_done || !spec_.admits(lower_bound())) {
    enter(static_cast<Part>(static_cast<int>(part_) + 1));
    return std::nullopt;
  }
  if (in_key_order()) return step_by_key();
  const std::optional<RowId> id = part_ == Part::kListed
                                      ? listed_.next(table_, filter_.parts_to_prefetch(),
                                                     [this](RowId row) { return is_new(row); })
                                      : walk_.step(file(), filter_.engine_filter());
  if (!id || !is_new(*id)) return std::nullopt;
  seen_.add(*id);
  return RerankCandidate{*id, std::nullopt};
}

// Takes one step, which may or may not yield a candidate. If a training has replaced the index's
// pages meanwhile, the scan starts over on the new ones.
std::optional<OrderedScan::RerankCandidate> OrderedScan::next_candidate() {
  pg::poll();
  try {
    if (needs_round()) widen_for_rejections();
    if (!finds_filter_rows()) return step();
    use_filter_rows();
    return std::nullopt;
  } catch (const GenerationReplaced&) {
    start_on(retry_if_replaced([&] { return std::make_shared<OpenIndex>(file().relation()); }));
    return std::nullopt;
  }
}

// Prefetching.

// A caller that has not said how many rows it wants, or has taken more, is expected to go on for
// half as long again.
uint64_t OrderedScan::rows_still_wanted() const {
  const uint64_t wanted = spec_.k.value_or(spec_.expected_rows);
  return wanted > depth_ ? wanted - depth_ : depth_ / 2 + 1;
}

// Prefetches the next candidates, as far as they will very likely be read. While fewer rows are
// reranked than are wanted, the missing ones will be. After that, so will any candidate that may be
// nearer than the last of the wanted rows.
void OrderedScan::prefetch_batch(size_t most) {
  const uint64_t wanted = rows_still_wanted();
  const uint64_t missing = wanted - std::min(wanted, reranked_.size());
  const std::optional<Distance> last_wanted = reranked_.distance_covering(std::min(wanted, most));
  // Each row that is read may bring last_wanted nearer, so a long batch would go too far.
  most = std::min<uint64_t>(most, std::max({missing, statistics_.rows_reranked / 2, uint64_t{2}}));
  std::vector<RowId> ids;
  for (prefetched_ = taken_; prefetched_ < result_.candidates.size() && ids.size() < most;
       ++prefetched_) {
    const Candidate& candidate = result_.candidates[prefetched_];
    const Distance bound(prepared_->bound(round_.scoring, candidate.position.key));
    // A row that is ranked by its fine code is read only if it is returned.
    const bool may_be_nearer = last_wanted && bound < *last_wanted && !target_.fine_codes;
    if (!spec_.admits(bound) || (ids.size() >= missing && !may_be_nearer)) break;
    if (is_new(candidate.id)) ids.push_back(candidate.id);
  }
  table_.prefetch_batch(
      ids, target_.fine_codes ? RowPrefetcher::Parts::kRows : filter_.parts_to_prefetch());
}

// This is called before each candidate of result_ is taken.
void OrderedScan::prefetch_candidates() {
  if (filter_.mostly_rejects()) {
    if (taken_ + kPrefetchDistance >= result_.candidates.size()) return;
    const RowId later = result_.candidates[taken_ + kPrefetchDistance].id;
    if (later != kNoRow && !seen_.contains(later)) table_.prefetch(later);
  } else if (const size_t most = table_.prefetch_limit(); most > 0 && taken_ >= prefetched_) {
    prefetch_batch(most);
  }
}

// Reranking.

bool OrderedScan::may_read_table() {
  if (spec_.max_table_reads == 0 || table_reads_++ < spec_.max_table_reads) return true;
  if (std::exchange(cut_short_, true)) return false;
  pg::report(WARNING,
             format("the scan of index \"%s\" ended after reading %" PRIu64 " table rows",
                    file().name(), spec_.max_table_reads),
             "Rows may be missing. Raise gpuivfpq.max_scan_rows, or set it to 0 for no limit.");
  return false;
}

std::optional<Distance> OrderedScan::read_distance(RowId id) {
  if (!may_read_table()) return std::nullopt;
  if (spec_.before_read) spec_.before_read();
  const RowFilter::Verdict verdict = filter_.test(id);
  if (verdict != RowFilter::Verdict::kPassed) {
    invisible_rows_ += verdict == RowFilter::Verdict::kInvisible;
    target_.filtered = target_.filtered || filter_.rejected() > filter_.passed() + 1;
    return std::nullopt;
  }
  ++statistics_.rows_reranked;
  const std::optional<Distance> distance = rerank_(id);
  if (!distance) ++invisible_rows_;
  return distance;
}

void OrderedScan::rerank(const RerankCandidate& candidate) {
  const std::optional<Distance> distance =
      candidate.fine_distance ? Distance(*candidate.fine_distance) : read_distance(candidate.id);
  if (!distance || !spec_.admits(*distance)) return;
  if (spec_.target_recall < 1 && in_key_order()) {
    ties_ = *distance == std::exchange(tied_distance_, *distance) ? ties_ + 1 : 1;
  }
  reranked_.push({*distance, candidate.id, candidate.fine_distance.has_value()});
}

// Copies of one vector have one key, which in an approximate search may exceed their distance. WITH
// TIES needs them side by side, so such a search does not stop between them.
bool OrderedScan::next_may_tie() const {
  const auto& candidates = result_.candidates;
  return spec_.target_recall < 1 && in_key_order() && ties_ < kTiesBeforeReturning && taken_ > 0 &&
         taken_ < candidates.size() &&
         candidates[taken_].position.key == candidates[taken_ - 1].position.key;
}

// Returns whether no further candidate needs reading before the nearest reranked row is taken.
bool OrderedScan::nearest_is_final() const {
  if (reranked_.empty()) return false;
  if (cut_short_) return true;
  if (in_key_order() && depth_ + reranked_.size() < read_ahead(target_, depth_)) return false;
  const Distance nearest = reranked_.top().distance;
  const Distance bound = lower_bound();
  if (nearest <= bound && !next_may_tie()) return true;
  return ties_ >= kTiesBeforeReturning && nearest <= tied_distance_ &&
         nearest.value() - bound.value() <= kTieTolerance * std::abs(nearest.value());
}

// The caller reads a row that was ranked by its fine code, so that read counts here.
std::optional<RankedRow> OrderedScan::take_nearest() {
  const RankedRow row = reranked_.top();
  if (row.unread && !may_read_table()) return std::nullopt;
  reranked_.pop();
  last_taken_ = row.distance;
  ++depth_;
  return row;
}

std::optional<RankedRow> OrderedScan::next_nearest() {
  // Widening now could put a late row between rows that tie, which WITH TIES needs side by side.
  if (!reranked_.empty() && reranked_.top().distance == last_taken_) return take_nearest();
  while (true) {
    if (nearest_is_final()) {
      widen_to_return(reranked_.top().distance);
      if (nearest_is_final()) return take_nearest();
    }
    if (cut_short_ || part_ == Part::kEnd) return std::nullopt;
    // Ending at the radius needs as wide a search as returning a row from there would.
    if (!spec_.admits(lower_bound())) widen_to_return(spec_.radius->most);
    if (const auto candidate = next_candidate()) rerank(*candidate);
  }
}

// Once k rows have passed, it also takes any reranked row that is nearer than the farthest of them.
void OrderedScan::collect_top_k() {
  RowQueue& rows = top_k_.emplace();
  Distance farthest = Distance::lowest();
  while (rows.size() < *spec_.k || (!reranked_.empty() && reranked_.top().distance < farthest)) {
    pg::poll();
    const std::optional<RankedRow> row = rows.size() < *spec_.k ? next_nearest() : take_nearest();
    if (!row) return;
    if (!spec_.passes(*row)) continue;
    rows.push(*row);
    farthest = std::max(farthest, row->distance);
  }
}

std::optional<RankedRow> OrderedScan::next() {
  if (returned_ == spec_.k) return std::nullopt;
  std::optional<RankedRow> row;
  if (spec_.k && spec_.target_recall < 1) {
    if (!top_k_) collect_top_k();
    if (top_k_->empty()) return std::nullopt;
    row = top_k_->top();
    top_k_->pop();
  } else {
    do {
      pg::poll();
      row = next_nearest();
    } while (row && !spec_.passes(*row));
  }
  returned_ += row.has_value();
  return row;
}

}  // namespace gpuivfpq
