// The part of a Search that serves one query.
#pragma once

#include <functional>
#include <memory>
#include <optional>

#include "search/scan_statistics.h"
#include "search/search_spec.h"

namespace gpuivfpq {

class Scan {
 public:
  // Returns a table row's distance from the query, or nothing if the row is not visible.
  using Rerank = std::function<std::optional<Distance>(RowId)>;

  Scan() = default;
  Scan(const Scan&) = delete;
  Scan& operator=(const Scan&) = delete;
  virtual ~Scan() = default;

  // These two let a caller run the first rounds of many scans as one batch. Otherwise next() runs
  // the round. The first returns null if the scan needs no engine.
  virtual const EngineQuery* first_round() const = 0;
  virtual void accept(EngineResult result) = 0;

  virtual std::optional<RankedRow> next() = 0;
  const ScanStatistics& statistics() const { return statistics_; }

 protected:
  ScanStatistics statistics_{.queries = 1};
};

}  // namespace gpuivfpq
