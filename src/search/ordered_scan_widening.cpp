// The part of OrderedScan that plans its rounds, and widens them.
#include "search/ordered_scan.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <utility>

#include "model/distance_distribution.h"
#include "postgres/settings.h"
#include "search/vector_use.h"

namespace gpuivfpq {
namespace {

// Each further round asks for this many times the candidates, or the lists, of the one before.
constexpr uint32_t kGrowth = 4;
// A round may probe kGrowth times its likely lists, or as many as take this many table lookups. A
// query that needs more takes another round, so that it does not hold up a batch of short ones.
constexpr double kCheapLookups = 2.5e8;
// Another round pays off only for rows that are this much farther, in squared distance, than those
// for which the lists were chosen. The first round errs on the wide side to make up for that.
constexpr float kDistanceTolerance = 1.08F;
// With cached vectors, a further round is a far larger part of a search's time. So the first errs
// on the wide side by this factor more, within the calibrated range.
constexpr float kWiderWhenCached = 1.07F;
// A scan with no k that has to widen does so for twice its depth, and this many rows more.
constexpr uint64_t kRowsAhead = 10;
// Most radii hold few rows, and the worker treats a request for more than this as a large search.
constexpr uint32_t kFirstCountWithinRadius = 1024;
// When most candidates are rejected, a round is sized for the depth that the pass rate so far
// suggests, but for no more than this many times the depth reached.
constexpr uint64_t kMostDepthGrowth = 16;
constexpr uint64_t kCandidatesPerRank = 3;
// A scan that is not told how many rows are wanted expects this many.
constexpr uint64_t kDefaultRows = 16;
// From this many rows on, the GPU ranks candidates by their vectors even if the table is cheap to
// read.
constexpr uint64_t kManyRows = 32;
// An exact vector scan asks for twice the candidates that it expects to need, and this many more.
constexpr double kSpareCandidates = 32;
// A vector scan cannot be resumed, so it is repeated with this many times the candidates.
constexpr uint32_t kVectorScanGrowth = 8;

}  // namespace

Stage OrderedScan::stage_for(uint64_t depth) const {
  return stage_at(profile(), target_, passing_rows_, depth);
}

// A new margin changes every key, and new lists add rows at any key, so the stage starts from the
// lowest key again.
void OrderedScan::start_stage() {
  const Shape& shape = file().meta().shape;
  const uint64_t rows = index_->summary.coded_rows;
  round_ = prepared_->engine_query(stage_.margin, settings().lookup_table());
  round_.filter = filter_.engine_filter();
  round_.refine = uses_fine_codes_;
  // Fine-code distances reach the user, so remove the rounding allowance.
  if (uses_fine_codes_) round_.scoring.ceiling = 1;
  round_.probes = stage_.probes;
  round_.count = stage_.candidates;
  stage_.likely_probes = std::max(stage_.likely_probes, stage_.probes);
  if (stage_.rule) {
    const double cheap =
        kCheapLookups / shape.subvectors * shape.lists / static_cast<double>(rows + 1);
    const double most = std::max<double>(cheap, kGrowth * stage_.likely_probes);
    round_.further = {static_cast<uint32_t>(std::min<double>(most, shape.lists)),
                      stage_.likely_probes, *stage_.rule, neighbour_};
  }
  if (!round_.filter.empty()) {
    round_.min_passing_rows =
        std::max<uint64_t>(rows * stage_.likely_probes / shape.lists, round_.count);
  }
  if (spec_.radius && stage_.margin >= 1 && stage_.probes == shape.lists) {
    round_.limit = prepared_->limit(round_.scoring, spec_.radius->most.value());
    round_.count = std::min(round_.count, kFirstCountWithinRadius);
  }
  if (!uses_fine_codes_) use_cached_vectors();
  replace_result({});
}

void OrderedScan::use_cached_vectors() {
  const uint64_t expected = spec_.k.value_or(spec_.expected_rows);
  const uint64_t rows = std::max(expected > 0 ? expected : kDefaultRows, depth_ + depth_ / 2);
  RoundOutlook outlook{.rows = static_cast<double>(rows),
                       .toasted = spec_.toasted,
                       .slow_reads = rows >= kManyRows || reranker_.table().prefetch_limit() > 0,
                       .most_values = reranker_.most_useful_values()};
  if (stage_.margin >= 1 && index_->model->caching().enabled) {
    const DistanceDistribution distances(profile(), file().meta().trained_rows);
    const double share = spec_.radius ? std::min(distances.share_read(spec_.radius->most.value()),
                                                 distances.share_read_for_neighbours())
                                      : distances.share_read_for_neighbours();
    outlook.doubtful_rows =
        std::max(outlook.rows, share * static_cast<double>(index_->summary.coded_rows));
  }
  const VectorPlan plan = plan_vector_use(*index_, *prepared_, round_.scoring, outlook);
  round_.vectors = plan.use;
  if (index_->model->has_most_vectors_cached()) {
    ProbeRule& rule = round_.further.rule;
    rule.usual_ratio =
        std::max(rule.usual_ratio, std::min(kWiderWhenCached * rule.usual_ratio, rule.far_ratio));
  }
  if (outran_vector_scan_) {
    round_.vectors.scan = VectorScan::kNever;
  } else if (plan.candidates < outlook.doubtful_rows) {
    const double count = std::min<double>(2 * plan.candidates + kSpareCandidates, round_.count);
    round_.count = std::bit_ceil(static_cast<uint32_t>(count));
  }
}

// Returns the stage's rule, for rows that are wanted up to the squared distance `neighbour`.
ProbeRule OrderedScan::rule_for(float neighbour) const {
  ProbeRule rule = *stage_.rule;
  rule.gap = std::max(rule.gap, stage_.far_gaps.at(neighbour / result_.counts.centroids.anchor()));
  return rule;
}

// Returns whether the stage's rule asks for a list that result_ lacks, if rows are wanted up to the
// squared distance `neighbour`.
bool OrderedScan::has_unprobed_list(float neighbour) const {
  const CentroidDistances& centroids = result_.counts.centroids;
  return stage_.rule && centroids.unprobed < INFINITY &&
         centroids.unprobed <= rule_for(neighbour).reach(centroids, neighbour);
}

// Starts again unless the lists that have been probed suit the deeper stage too.
void OrderedScan::take_lists_of(const Stage& deeper) {
  stage_.rule = deeper.rule;
  stage_.far_gaps = deeper.far_gaps;
  stage_.probes = std::max(stage_.probes, deeper.probes);
  stage_.likely_probes = std::max(stage_.likely_probes, deeper.likely_probes);
  const ProbeCounts& counts = result_.counts;
  const bool too_few = stage_.probes > std::max<uint64_t>(round_.probes, counts.lists) &&
                       counts.centroids.unprobed < INFINITY;
  if (result_.candidates.empty() || too_few ||
      (stage_.rule && has_unprobed_list(stage_.rule->usual_neighbour(counts.centroids)))) {
    start_stage();
  }
}

void OrderedScan::multiply_lists() {
  const uint64_t probed = std::max<uint64_t>(stage_.probes, result_.counts.lists);
  stage_.probes = std::min<uint64_t>(file().meta().shape.lists, probed * kGrowth);
  start_stage();
}

void OrderedScan::widen_for_depth(uint64_t depth) {
  if (depth < stage_.until) return;
  const Stage deeper = stage_for(depth);
  stage_.until = deeper.until;
  stage_.candidates = deeper.candidates;
  if (deeper.margin > stage_.margin) {
    stage_.margin = deeper.margin;
    replace_result({});
  }
  if (deeper.until >= depth_of_lists_) {
    depth_of_lists_ = deeper.until;
    take_lists_of(deeper);
  } else if (result_.candidates.empty()) {
    start_stage();
  }
}

// Returns about the rank of the last row that is wanted, as the keys suggest. Without k, the caller
// is taken to want so many rows more.
double OrderedScan::likely_last_rank(uint64_t more) const {
  const auto& candidates = result_.candidates;
  if (candidates.empty() || spec_.radius) return -INFINITY;
  const uint64_t wanted = std::max(spec_.k.value_or(depth_ + more), depth_ + 1);
  const size_t place = std::min<uint64_t>(wanted, candidates.size()) - 1;
  return place < cached_front_ ? from_key(candidates[place].cached)
                               : key_errors_->rank_in_place_of(round_.scoring, candidates[place]);
}

// Searches again if rows of this rank need a list that has not been probed.
void OrderedScan::widen_for_rank(double rank) {
  const auto squared = [this](double of) {
    return static_cast<float>(profile().squared_distance(of, result_.counts.largest_norm));
  };
  if (!has_unprobed_list(squared(rank) / kDistanceTolerance)) return;
  neighbour_ =
      std::max({neighbour_, squared(rank), squared(likely_last_rank(depth_ + kRowsAhead))});
  stage_.rule = rule_for(neighbour_);
  // A round that was held to its most lists may take more next time.
  const ProbeCounts& counts = result_.counts;
  if (counts.centroids.unprobed <= round_.further.reach(counts.centroids))
    stage_.likely_probes = std::max(stage_.likely_probes, round_.most_probes());
  // One more list ensures progress, however the engine rounds the reach.
  stage_.probes = std::min<uint64_t>(std::max<uint64_t>(stage_.probes, counts.lists) + 1,
                                     file().meta().shape.lists);
  start_stage();
}

// This may lower the bound.
void OrderedScan::widen_to_return(Distance distance) {
  if (!in_key_order()) return;
  widen_for_depth(depth_);
  widen_for_rejections();
  if (stage_.rule) widen_for_rank(prepared_->rank(distance.value()));
}

// A row that comes after many rejected ones lies as deep in the lists as if they had passed. Its
// key is no less accurate for that, so the margin goes by the rows that passed.
void OrderedScan::widen_for_rejections() {
  if (filter_.rejected() == 0) return;
  // The scan reranks more rows than it returns, and some of the rejected ones lie beyond the last.
  const uint64_t wanted = std::min(std::max(spec_.expected_rows, depth_ + 1), passing_rows_ + 1);
  const uint64_t depth = depth_ + filter_.rejected() * wanted / std::max(wanted, filter_.passed());
  // A few rejections, such as of the query's own row, are not worth another round.
  if (depth - depth / 3 < depth_of_lists_) return;
  const uint64_t expected = std::clamp(wanted * filter_.rejected() / (filter_.passed() + 1), depth,
                                       kMostDepthGrowth * depth);
  const Stage deeper = stage_for(expected);
  depth_of_lists_ = deeper.until;
  stage_.candidates = std::clamp<uint64_t>(kCandidatesPerRank * expected, stage_.candidates,
                                           std::max(stage_.candidates, deeper.candidates));
  take_lists_of(deeper);
}

void OrderedScan::accept(EngineResult result) {
  statistics_.add_round(result);
  reranker_.accept(index_, result);
  replace_result(std::move(result));
  if (uses_fine_codes_) rank_by_fine_codes();
  sort_candidates();

  const uint32_t lists = file().meta().shape.lists;
  if (result_.counts.passed < round_.min_passing_rows) {
    // The engine probed every list in search of enough passing rows. From here the scan deepens as
    // it would on an index of only those rows.
    passing_rows_ = result_.counts.passed;
    stage_.probes = lists;
    stage_.until = std::min(stage_.until, stage_for(0).until);
  }
  // The last rows of the probed lists are farther than many rows of the other lists. A round that
  // was made large to get past dead rows may never come to those, and the rule covers the others.
  if (lists_ran_out() && !(stage_.rule && meets_many_dead_rows())) {
    multiply_lists();
  } else if (stage_.rule && !result_.candidates.empty() && !spec_.radius) {
    // The keys may already show that more lists are needed, which saves reranking for nothing.
    widen_for_rank(likely_last_rank(1));
  }
  if (cached_front_ > 0) defer_at_once();
}

void OrderedScan::run_next_round() {
  if (result_.scanned_vectors && !result_.candidates.empty()) {
    outran_vector_scan_ = round_.count >= Message::kMaxCandidates;
    if (outran_vector_scan_) round_.vectors.scan = VectorScan::kNever;
    round_.count = std::min(round_.count, Message::kMaxCandidates) * kVectorScanGrowth;
    round_.vectors.values =
        std::min(round_.vectors.values * kVectorScanGrowth, Message::kMaxCandidates);
  } else if (!result_.candidates.empty()) {
    round_.vectors.scan = VectorScan::kNever;
    round_.from = result_.candidates.back().position;
    ++round_.from.row;
    // A run of dead rows is usually far longer than a round, and each round reads the lists again.
    const uint32_t growth = meets_many_dead_rows() ? kGrowth * kGrowth : kGrowth;
    round_.count = std::min(round_.count, UINT32_MAX / growth) * growth;
  }
  accept(std::move(EngineBatch(*index_, {round_}, result_.source).wait().front()));
}

}  // namespace gpuivfpq
