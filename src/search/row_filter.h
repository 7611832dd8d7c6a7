// A query's conditions that the index does not hold. They can be tested row by row, or used to find
// every row that passes. docs/design.md, "Other conditions", explains the choice.
//
// Costs are counted in reads of a cached page, which take about a microsecond.
#pragma once

#include <memory>
#include <optional>

#include "model/row_bloom_builder.h"
#include "table/row_set.h"

namespace gpuivfpq {

// Reading a TOASTed vector takes this many pages, beyond its row's own.
inline constexpr double kToastedRowCost = 4;

// Includes every visible row that passes a filter, and maybe others.
struct PassingRows {
  const RowSet* rows;  // valid until the filter finds another set, or the search ends
  const char* source;  // for EXPLAIN
  // A search that makes a Bloom filter of the set leaves it here, for later searches.
  std::shared_ptr<const RowBloomBuilder>* bloom;
};

class RowFilter {
 public:
  enum class Verdict { kInvisible, kRejected, kPassed };

  virtual ~RowFilter() = default;

  // Reads the table row, but not its vector.
  virtual Verdict test(RowId id) = 0;

  // Returns the passing rows if they are likely to cost less to find than a search does.
  virtual std::optional<PassingRows> find_before_search(double search_cost) = 0;
  // Returns a smaller set than before, once the rejected rows and these reads of the index have
  // cost enough to justify finding it.
  virtual std::optional<PassingRows> find_after_rejections(double index_pages) = 0;
};

}  // namespace gpuivfpq
