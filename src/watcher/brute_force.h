// Finds the nearest rows of many queries among all rows that it is shown. It uses nothing that an
// index has learned, so its answers do not depend on the training or the calibration.
#pragma once

#include <span>
#include <vector>

#include "engine/filter.h"
#include "engine/panels.h"
#include "model/space.h"
#include "search_samples/nearest_rows.h"

namespace gpuivfpq {

// Returns a number that rises with the distance, in double precision. It is NaN if the distance is.
double distance_key(Metric metric, std::span<const float> query, std::span<const float> row);

class BruteForce {
 public:
  struct Query {
    Filter filter;
    NearestRows nearest;
  };

  // vectors: [queries.size()][dimensions]
  BruteForce(Metric metric, uint32_t dimensions, std::vector<float> vectors,
             std::vector<Query> queries);

  // Returns whether a row with these filter words passes any query's filter.
  bool wants(RowId id, std::span<const Word> words) const;
  // Rows are compared in blocks, so a row may reach the queries' lists only at flush().
  void add(RowId id, std::span<const float> vector, std::span<const Word> words);
  void flush();

 private:
  std::span<const float> vector_at(const std::vector<float>& vectors, size_t number) const {
    return std::span(vectors).subspan(number * dimensions_, dimensions_);
  }
  double least_key(float score, size_t query, double row_norm) const;

  Metric metric_;
  uint32_t dimensions_;
  std::vector<float> vectors_;
  std::vector<Query> queries_;
  std::vector<double> norms_;  // of the queries
  Panels panels_;

  // The block of rows that have yet to be compared.
  std::vector<RowId> ids_;
  std::vector<float> rows_;    // [ids_.size()][dimensions_]
  std::vector<Word> words_;    // [ids_.size()][a row's words]
  std::vector<float> scores_;  // [ids_.size()][panels_.stride()]
};

}  // namespace gpuivfpq
