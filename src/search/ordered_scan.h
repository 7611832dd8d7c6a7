// Finds one query's rows, nearest first. It takes candidates from an engine, reranks them by
// their true distances, and makes every decision to widen. docs/design.md, "Searches", explains it.
#pragma once

#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "model/key_errors.h"
#include "model/prepared_query.h"
#include "model/schedule.h"
#include "search/candidate_filter.h"
#include "search/prefetching_cursor.h"
#include "search/scan.h"
#include "storage/list_walk.h"
#include "table/row_set.h"

namespace gpuivfpq {

class OrderedScan final : public Scan {
 public:
  // An empty query stands for NULL. The spec must outlive the scan.
  OrderedScan(std::shared_ptr<const OpenIndex> index, std::span<const float> query,
              const SearchSpec& spec, QueryReranker reranker);

  const EngineQuery* first_round() const override { return prepared_ ? &round_ : nullptr; }
  void accept(EngineResult result) override;
  bool has_started_over() const override {
    return result_.candidates.empty() && !result_.exhausted;
  }
  std::optional<RankedRow> next() override;

 private:
  // Candidates come part by part, in this order. kListed is empty unless the filter's rows are all
  // to be reranked, and then the scan skips to it.
  enum class Part { kUncoded, kCoded, kUndefined, kNull, kListed, kEnd };

  // All copies of one vector have a lower bound just short of their distance, so all of them would
  // be read before the first is returned. An approximate scan stops waiting after this many in a
  // row.
  static constexpr uint64_t kTiesBeforeReturning = 256;

  struct RerankCandidate {
    RowId id;
    std::optional<Candidate> ranked{};  // set if it came from an engine
    bool deferred = false;              // see may_defer()
  };

  const IndexFile& file() const { return index_->file; }
  void start_on(std::shared_ptr<const OpenIndex> index);

  // ordered_scan_widening.cpp
  const Profile& profile() const { return index_->model->profile(); }
  Stage stage_for(uint64_t depth) const;
  void start_stage();
  void use_cached_vectors();
  void take_lists_of(const Stage& deeper);
  ProbeRule rule_for(float neighbour) const;
  bool has_unprobed_list(float neighbour) const;
  bool lists_ran_out() const {
    return result_.exhausted && result_.counts.centroids.unprobed < INFINITY;
  }
  void multiply_lists();
  void widen_for_depth(uint64_t depth);
  double likely_last_rank(uint64_t more) const;
  void widen_for_rank(double rank);
  void widen_to_return(Distance distance);
  void widen_for_rejections();
  void run_next_round();

  // Candidates.
  bool finds_filter_rows();
  void use_filter_rows();
  void enter(Part part);
  bool in_key_order() const { return part_ == Part::kCoded && prepared_; }
  bool needs_round() const {
    return in_key_order() && taken_ == result_.candidates.size() && !result_.exhausted;
  }
  Distance lower_bound() const;
  bool margin_holds(Distance distance) const;
  bool is_past_radius() const;
  void replace_result(EngineResult result);
  bool meets_many_dead_rows() const { return invisible_rows_ > stage_.candidates / 2; }
  bool is_new(RowId id) const {
    return (seen_.empty() || !seen_.contains(id)) && !filter_.excludes(id);
  }
  std::optional<RerankCandidate> step_by_key();
  std::optional<RerankCandidate> step();
  std::optional<RerankCandidate> next_candidate();

  // ordered_scan_prefetching.cpp
  uint64_t rows_still_wanted() const;
  Key likely_last_cached_key() const;
  void prefetch_batch(size_t limit);
  void prefetch_candidates();

  // ordered_scan_deferral.cpp
  void rank_by_fine_codes();
  bool may_defer_at_once(uint64_t k) const;
  size_t gather_cached_front(size_t k);
  void sort_candidates();
  bool may_defer(size_t place) const;
  void count_deferred_rows();
  bool defer(const Candidate& candidate);
  void defer_at_once();
  void defer_reserve();
  bool resolve_nearest();

  // Reranking.
  bool may_read_table();
  bool begin_read();
  bool passes_filter(RowId id);
  std::optional<Distance> read_distance(RowId id);
  void count_reads(uint64_t rows);
  void rerank(const RerankCandidate& candidate);
  bool next_may_tie() const;
  bool nearest_is_final() const;
  std::optional<RankedRow> take_nearest();
  std::optional<RankedRow> next_nearest();
  void collect_top_k();

  const SearchSpec& spec_;
  std::vector<float> query_;
  CandidateFilter filter_{spec_, statistics_};

  // These depend on the index's generation.
  std::shared_ptr<const OpenIndex> index_;
  std::optional<PreparedQuery> prepared_;      // set only if an engine ranks the coded rows
  Distance coded_bound_ = Distance::lowest();  // otherwise no coded row is nearer than this
  RecallTarget target_{};
  bool uses_fine_codes_ = false;
  std::optional<KeyErrors> key_errors_;
  uint64_t passing_rows_ = 0;  // coded rows that pass the filter; all of them until that is known
  Stage stage_{};
  float neighbour_ = 0;          // see FurtherProbes
  uint32_t first_probes_ = 0;    // the likely number in the first stage
  uint64_t depth_of_lists_ = 0;  // stage_'s lists suffice to this depth, rejected rows included
  EngineQuery round_;
  EngineResult result_;
  // result_'s candidates are in the order of their keys, but for so many cached ones at the front.
  // Those start with the k nearest by their vectors, and are all deferred at once.
  size_t cached_front_ = 0;
  // The farther of those are seldom needed, so one row of reranked_, with no id, stands for them.
  std::span<const Candidate> reserve_;
  std::vector<Candidate> sampled_;  // a few of the front, for key_errors_
  size_t taken_ = 0;                // the number of result_'s candidates that have been taken
  size_t prefetched_ = 0;  // the latest batch of prefetches ends before this candidate of result_
  Part part_ = Part::kUncoded;
  ListWalk walk_;  // yields the part's rows, unless they come in key order
  PrefetchingCursor listed_;

  // Candidates that were taken before result_. A wider round or a new generation repeats them.
  RowSet seen_;
  uint64_t invisible_rows_ = 0;
  uint64_t visible_rows_ = 0;
  uint64_t uncounted_rows_ = 0;  // deferred rows that count_reads() has not been told of
  struct {
    uint64_t all = 0;
    uint64_t visible = 0;
  } resolved_;  // the deferred rows that have been read
  uint64_t table_reads_ = 0;
  bool cut_short_ = false;           // by max_table_reads
  bool outran_vector_scan_ = false;  // whether it has needed more candidates than one returns

  RowQueue reranked_;   // rows that wait until no candidate can beat them
  uint64_t depth_ = 0;  // the number of rows that have left reranked_, whether or not they passed
  std::optional<Distance> last_taken_;
  Distance farthest_taken_ = Distance::lowest();
  // The latest run of candidates that all had one distance.
  Distance tied_distance_ = Distance::lowest();
  uint64_t ties_ = 0;

  std::optional<RowQueue> top_k_;  // the result of an approximate search for k rows
  uint64_t returned_ = 0;
};

}  // namespace gpuivfpq
