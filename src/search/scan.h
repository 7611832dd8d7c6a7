// The part of a Search that serves one query.
#pragma once

#include <optional>
#include <utility>

#include "search/query_reranker.h"
#include "search/scan_statistics.h"
#include "search/search_spec.h"

namespace gpuivfpq {

class Scan {
 public:
  explicit Scan(QueryReranker reranker) : reranker_(std::move(reranker)) {}
  Scan(const Scan&) = delete;
  Scan& operator=(const Scan&) = delete;
  virtual ~Scan() = default;

  // These two let a caller run the first rounds of many scans as one batch. Otherwise next() runs
  // the round. The first returns null if the scan needs no engine.
  virtual const EngineQuery* first_round() const = 0;
  virtual void accept(EngineResult result) = 0;
  // Returns whether accept() found the round too narrow, so that there is a new first round.
  virtual bool has_started_over() const { return false; }

  virtual std::optional<RankedRow> next() = 0;
  // The search's snapshot must still be held. A scan that ends with an error is never finished.
  void finish() { reranker_.finish(); }
  const ScanStatistics& statistics() const { return statistics_; }

 protected:
  QueryReranker reranker_;
  ScanStatistics statistics_{.queries = 1};
};

}  // namespace gpuivfpq
