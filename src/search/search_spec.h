// Describes a search to the Search class.
#pragma once

#include <cmath>
#include <functional>
#include <optional>
#include <vector>

#include "engine/filter.h"
#include "postgres/distance.h"
#include "postgres/server.h"
#include "search/row_filter.h"
#include "search/row_queue.h"

namespace gpuivfpq {

// An upper bound on the distance.
struct Radius {
  Distance most;
  // Whether rows at distance NaN are within it too. PostgreSQL puts 1 - NaN above any threshold.
  bool with_nan;

  bool admits(Distance distance) const {
    return distance <= most || (with_nan && distance == Distance(NAN));
  }
};

class BatchedRound;

enum class DistanceKind { kAny, kNull, kNan };

// The defaults ask for every row in its true order. No search ever drops a row that it has found,
// so one that is read to its end returns every row, unless a radius or a limit ends it sooner.
struct SearchSpec {
  size_t query_count = 1;
  // Returns a query as a value of the index's type, or nothing for NULL. It is called once for each
  // query, in order, and the value need last only until the next call.
  std::function<std::optional<Datum>(size_t number)> query;

  // Below 1, the search is approximate: a row may be found only after farther ones.
  double target_recall = 1;
  // With k, each query returns the k nearest rows that the search finds, in their true order.
  // Without it, an approximate search returns each row as it is found, and so only nearly in order.
  std::optional<uint64_t> k;
  // If this is false, the search is a range search: it is exact, and returns rows in any order.
  bool ordered = true;
  // A range search may ask for only the rows that ORDER BY puts apart from the numbers.
  DistanceKind only = DistanceKind::kAny;

  // The index conditions, as intervals of filter words. They may pass too many rows.
  std::vector<Interval> filter;
  std::optional<Radius> radius;
  // Conditions that need no distance. Only a search with one query may have them.
  RowFilter* row_filter = nullptr;
  // These two guide the choice of a way to apply row_filter.
  uint64_t expected_rows = 0;  // the number that the caller will read
  bool toasted = false;        // whether the table's vectors are likely to be TOASTed
  // Decides whether a reranked row is returned, and so counts towards k. It sees each row at most
  // once.
  std::function<bool(const RankedRow&)> test;
  // An ordered search acts as if the index did not hold this row.
  RowId ignored_row = kNoRow;

  // An index with fine codes then ranks rows by those, and returns them without reading the table.
  bool use_fine_codes = false;
  // After so many table rows a query ends early, with a warning. 0 is no limit.
  uint64_t max_table_reads = 0;
  // This is called before each table row of an ordered search is read. It may throw.
  std::function<void()> before_read;
  // This is called over and over while the GPU works on a batch of first rounds, until it returns
  // false. It may read the table.
  std::function<bool()> while_waiting;
  // Whether the search is added to pg_stat_user_indexes and gpuivfpq_stats.
  bool counted = true;
  // The search takes this for its first round, if that turns out to be the same request.
  BatchedRound* batched_round = nullptr;

  bool admits(Distance distance) const {
    const bool of_kind =
        only == DistanceKind::kAny ||
        distance == (only == DistanceKind::kNull ? Distance::null() : Distance(NAN));
    return of_kind && (!radius || radius->admits(distance));
  }
  bool passes(const RankedRow& row) const { return !test || test(row); }
};

}  // namespace gpuivfpq
