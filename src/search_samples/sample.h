// A live search that has been chosen to be repeated, as it lies in shared memory.
#pragma once

#include <algorithm>
#include <optional>
#include <span>

#include "engine/engine.h"
#include "engine/filter.h"
#include "postgres/distance.h"
#include "postgres/server.h"
#include "search_samples/nearest_rows.h"

namespace gpuivfpq {

// Searches for more rows than this are not sampled.
inline constexpr uint64_t kMostSampledRows = 2000;

// How the search handed over its rows.
enum class Delivery : uint8_t {
  kSorted,        // the k nearest that it found
  kAsFound,       // as a stream, of which the caller read k
  kSkippingLate,  // likewise, but without the rows that came after a farther one
};

// All that decides a search's answer, besides its query and its filter.
struct SearchParameters {
  uint32_t k;
  Delivery delivery;
  double target_recall;
  std::optional<Distance> radius;
  bool use_fine_codes;
  uint64_t max_table_reads;
  int probes;
  std::optional<Precision> lookup_table;
  bool used_shared_worker;
};

// Three arrays follow this object: the filter, the nearest rows, and the query.
class Sample {
 public:
  static size_t bytes_for(uint32_t k, size_t intervals, size_t query_bytes) {
    return sizeof(Sample) + intervals * sizeof(Interval) +
           places_for(k) * sizeof(NearestRows::Row) + query_bytes;
  }

  // The object must be placed in bytes_for() bytes. The query is a detoasted value.
  Sample(Oid role, const SearchParameters& parameters, std::span<const Interval> filter,
         std::span<const char> query)
      : role_(role), parameters_(parameters), intervals_(filter.size()) {
    std::ranges::copy(filter, first_interval());
    std::ranges::copy(query, first_query_byte());
  }
  Sample(const Sample&) = delete;
  Sample& operator=(const Sample&) = delete;

  Oid role() const { return role_; }
  const SearchParameters& parameters() const { return parameters_; }
  std::span<const Interval> filter() { return {first_interval(), intervals_}; }
  NearestRows nearest() { return {{first_row(), places_for(parameters_.k)}, nearest_rows_}; }
  Datum query() { return PointerGetDatum(first_query_byte()); }

 private:
  // The rows beyond k take the place of those that are deleted before the search is repeated.
  static size_t places_for(uint32_t k) { return k + k / 4 + 8; }

  Interval* first_interval() { return reinterpret_cast<Interval*>(this + 1); }
  NearestRows::Row* first_row() {
    return reinterpret_cast<NearestRows::Row*>(first_interval() + intervals_);
  }
  char* first_query_byte() {
    return reinterpret_cast<char*>(first_row() + places_for(parameters_.k));
  }

  Oid role_;
  SearchParameters parameters_;
  uint32_t intervals_;
  uint32_t nearest_rows_ = 0;
};

}  // namespace gpuivfpq
