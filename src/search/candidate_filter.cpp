#include "search/candidate_filter.h"

#include <algorithm>
#include <cmath>
#include <utility>

namespace gpuivfpq {
namespace {

// Costs are in page reads, as in row_filter.h. A round on the GPU has a fixed cost, and one for
// each row of the index that it looks at.
constexpr double kGpuRoundCost = 150;
constexpr double kGpuRowCost = 1e-4;
// The CPU reads pages, and pays this for each of their rows.
constexpr double kCpuRowCost = 0.005;
// Adding a row to a RowBloom, and reranking one whose vector lies in a page that is at hand.
constexpr double kBloomRowCost = 0.01;
constexpr double kInlineRowCost = 0.3;
// A search that has the engine's help still reranks at least this many rows.
constexpr uint64_t kLeastReranked = 16;

double share_of_lists(const OpenIndex& index, uint32_t probes) {
  return probes == 0 ? 1 : static_cast<double>(probes) / index.file.meta().shape.lists;
}

double rows_in(const OpenIndex& index) {
  return static_cast<double>(index.summary.rows_with_distance());
}

}  // namespace

CandidateFilter::CandidateFilter(const SearchSpec& spec, ScanStatistics& statistics)
    : spec_(spec), statistics_(statistics) {
  if (spec.row_filter != nullptr) statistics.filter_methods = {"test candidates"};
}

double CandidateFilter::row_cost() const {
  return spec_.toasted ? kToastedRowCost : kInlineRowCost;
}

bool CandidateFilter::uses_gpu(const OpenIndex& index) const {
  return statistics_.rounds() > 0 ? statistics_.cpu_rounds == 0 : gpu_is_ready(index);
}

double CandidateFilter::round_cost(const OpenIndex& index, double share_of_lists) const {
  return uses_gpu(index)
             ? kGpuRoundCost + kGpuRowCost * static_cast<double>(index.summary.coded_rows)
             : share_of_lists *
                   (static_cast<double>(index.summary.coded_pages) + kCpuRowCost * rows_in(index));
}

bool CandidateFilter::narrow_before_search(const OpenIndex& index, uint32_t probes) {
  if (spec_.row_filter == nullptr) return false;
  // Under a narrow condition on a filter column, the engine looks through every list.
  const double share = spec_.filter.empty() ? share_of_lists(index, probes) : 1;
  const double cost = probes > 0 ? round_cost(index, share) : rows_in(index) * (1 + row_cost());
  return adopt(spec_.row_filter->find_before_search(cost), index, probes);
}

bool CandidateFilter::narrow_if_due(const OpenIndex& index, uint32_t probes, uint32_t next_probes) {
  if (!mostly_rejects() ||
      (next_probes == 0 && rejected_ < rejected_when_asked_ + kRejectionsBetweenAsks))
    return false;
  rejected_when_asked_ = rejected_;
  // Only the CPU engine reads the index's pages.
  double passes = 0;
  if (statistics_.cpu_rounds > 0) {
    passes = static_cast<double>(statistics_.rows_probed) /
             static_cast<double>(index.summary.coded_rows + 1);
    if (next_probes > 0) passes += share_of_lists(index, next_probes);
  }
  const double pages = passes * static_cast<double>(index.summary.coded_pages);
  return adopt(spec_.row_filter->find_after_rejections(pages), index, probes);
}

bool CandidateFilter::adopt(const std::optional<PassingRows>& found, const OpenIndex& index,
                            uint32_t probes) {
  if (!found) return false;
  rows_ = found->rows;
  rejected_ = passed_ = rejected_when_asked_ = 0;
  bloom_.reset();

  const auto rows = static_cast<double>(rows_->size());
  const double ranking = static_cast<double>(rows_->blocks()) + rows * row_cost();
  // The engine probes lists until as many rows have passed as it would score with no filter.
  const double share = share_of_lists(index, probes) *
                       static_cast<double>(index.summary.coded_rows) / std::max(rows, 1.0);
  const auto reranked = static_cast<double>(std::max(kLeastReranked, spec_.expected_rows));
  const double searching = reranked * (1 + row_cost()) + rows * kBloomRowCost;
  const bool search = probes > 0 && searching < ranking &&
                      searching + round_cost(index, std::min(share, 1.0)) < ranking;
  if (search) {
    const size_t most_words = bloom_words_per_message(index, engine_filter());
    std::shared_ptr<const RowBloomBuilder>& kept = *found->bloom;
    if (!kept || kept->bloom().size > most_words) {
      RowBloomBuilder bloom(rows_->size(), index.summary.coded_rows, most_words);
      rows_->for_each([&](RowId id) { bloom.add(id); });
      kept = std::make_shared<RowBloomBuilder>(std::move(bloom));
    }
    bloom_ = kept;
  }
  statistics_.ranked_sets = search ? 0 : 1;
  statistics_.filter_methods = {
      format("%s the rows of a %s", search ? "search" : "rank", found->source)};
  return true;
}

Filter CandidateFilter::engine_filter() const {
  return {spec_.filter.data(), static_cast<uint32_t>(spec_.filter.size()),
          bloom_ ? bloom_->bloom() : RowBloom{}};
}

RowFilter::Verdict CandidateFilter::test(RowId id) {
  if (spec_.row_filter == nullptr) return RowFilter::Verdict::kPassed;
  const RowFilter::Verdict verdict = spec_.row_filter->test(id);
  ++statistics_.rows_tested;
  rejected_ += verdict == RowFilter::Verdict::kRejected;
  passed_ += verdict == RowFilter::Verdict::kPassed;
  return verdict;
}

}  // namespace gpuivfpq
