// Applies a SearchSpec's filters for one query. It tests candidates, and once the RowFilter has
// found the passing rows, it decides whether to rank them all or to have the engine search them.
#pragma once

#include <optional>

#include "model/row_bloom_builder.h"
#include "search/row_prefetcher.h"
#include "search/scan_statistics.h"
#include "search/search_spec.h"

namespace gpuivfpq {

class CandidateFilter {
 public:
  // Both arguments must outlive the filter.
  CandidateFilter(const SearchSpec& spec, ScanStatistics& statistics);

  // These return whether a new set of rows was found. `probes` is the number of lists in a first
  // round with no filter, or 0 if no engine can search for this query. `next_probes` is that of a
  // round that is about to run, or 0.
  bool narrow_before_search(const OpenIndex& index, uint32_t probes);
  bool narrow_if_due(const OpenIndex& index, uint32_t probes, uint32_t next_probes);

  // Returns whether narrow_if_due() can do anything.
  bool mostly_rejects() const { return rejected_ >= kRejectionsBetweenAsks && rejected_ > passed_; }

  // Returns the set, or null while there is none.
  const RowSet* rows() const { return rows_; }
  // Returns whether the scan is to rerank every row of the set, without the index.
  bool ranks_all() const { return rows_ != nullptr && !bloom_; }
  // The result is valid until a new set is found.
  Filter engine_filter() const;

  bool excludes(RowId id) const { return rows_ != nullptr && !rows_->contains(id); }
  RowFilter::Verdict test(RowId id);
  // A rejected row's vector is never read, so vectors are prefetched only while most rows pass.
  RowPrefetcher::Parts parts_to_prefetch() const {
    return rejected_ > passed_ ? RowPrefetcher::Parts::kRows
                               : RowPrefetcher::Parts::kRowsAndVectors;
  }

  // These count the candidates since the last set was found.
  uint64_t rejected() const { return rejected_; }
  uint64_t passed() const { return passed_; }

 private:
  // The RowFilter is asked for a set after this many further rejections, and before each round.
  static constexpr uint64_t kRejectionsBetweenAsks = 16;

  bool adopt(const std::optional<PassingRows>& found, const OpenIndex& index, uint32_t probes);
  double row_cost() const;
  bool uses_gpu(const OpenIndex& index) const;
  double round_cost(const OpenIndex& index, double share_of_lists) const;

  const SearchSpec& spec_;
  ScanStatistics& statistics_;
  const RowSet* rows_ = nullptr;
  std::shared_ptr<const RowBloomBuilder> bloom_;
  uint64_t rejected_ = 0;
  uint64_t passed_ = 0;
  uint64_t rejected_when_asked_ = 0;
};

}  // namespace gpuivfpq
