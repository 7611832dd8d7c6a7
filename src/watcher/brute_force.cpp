// A matrix product in single precision rules out nearly every pair of a query and a row. The others
// get their keys in double precision, so rounding decides nothing, even in a tight cluster.
#include "watcher/brute_force.h"

#include <algorithm>
#include <cfloat>
#include <cmath>
#include <utility>

#include "engine/double_sums.h"

namespace gpuivfpq {
namespace {

using Vector = std::span<const float>;
using in_double::dot;

double norm(Vector vector) { return std::sqrt(dot(vector, vector)); }

}  // namespace

double distance_key(Metric metric, Vector query, Vector row) {
  if (metric == Metric::kEuclidean) return in_double::squared_distance(query, row);
  return -dot(query, row) / (metric == Metric::kCosine ? norm(query) * norm(row) : 1);
}

BruteForce::BruteForce(Metric metric, uint32_t dimensions, std::vector<float> vectors,
                       std::vector<Query> queries)
    : metric_(metric),
      dimensions_(dimensions),
      vectors_(std::move(vectors)),
      queries_(std::move(queries)),
      panels_(vectors_.data(), 1, queries_.size(), dimensions),
      scores_(Panels::kBlockRows * panels_.stride()) {
  for (size_t query = 0; query < queries_.size(); ++query)
    norms_.push_back(norm(vector_at(vectors_, query)));
}

bool BruteForce::wants(RowId id, std::span<const Word> words) const {
  return std::ranges::any_of(
      queries_, [&](const Query& query) { return query.filter.passes(id, words.data(), 1); });
}

void BruteForce::add(RowId id, Vector vector, std::span<const Word> words) {
  ids_.push_back(id);
  rows_.insert(rows_.end(), vector.begin(), vector.end());
  words_.insert(words_.end(), words.begin(), words.end());
  if (ids_.size() == Panels::kBlockRows) flush();
}

// Returns a lower bound on distance_key(). The score is |query|² - 2 query·row, but for rounding.
double BruteForce::least_key(float score, size_t query, double row_norm) const {
  if (!std::isfinite(score)) return -INFINITY;
  const double query_norm = norms_[query];
  const double rounding =
      (dimensions_ + 2) * (FLT_EPSILON * query_norm * (query_norm + 2 * row_norm) + FLT_MIN);
  const double least_score = score - rounding;
  if (metric_ == Metric::kEuclidean) return least_score + row_norm * row_norm * (1 - FLT_EPSILON);
  const double negated_dot = (least_score - query_norm * query_norm) / 2;
  return metric_ == Metric::kCosine ? negated_dot / (query_norm * row_norm) : negated_dot;
}

void BruteForce::flush() {
  if (ids_.empty()) return;
  panels_.score(0, rows_.data(), dimensions_, ids_.size(), scores_.data());
  const size_t words = words_.size() / ids_.size();
  for (size_t r = 0; r < ids_.size(); ++r) {
    const Vector row = vector_at(rows_, r);
    const double row_norm = norm(row);
    for (size_t q = 0; q < queries_.size(); ++q) {
      Query& query = queries_[q];
      if (least_key(scores_[r * panels_.stride() + q], q, row_norm) < query.nearest.limit() &&
          query.filter.passes(ids_[r], words_.data() + r * words, 1)) {
        query.nearest.offer({distance_key(metric_, vector_at(vectors_, q), row), ids_[r]});
      }
    }
  }
  ids_.clear();
  rows_.clear();
  words_.clear();
}

}  // namespace gpuivfpq
