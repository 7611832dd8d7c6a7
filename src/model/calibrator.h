// Measures the lists and the margin that each recall needs, with held-out rows as queries. The
// first pass over the rows finds each query's true neighbours, and the second sees how the index
// stored them.
#pragma once

#include <cstddef>
#include <memory>
#include <vector>

#include "engine/engine.h"
#include "model/calibration.h"

namespace gpuivfpq {

class Calibrator {
 public:
  static constexpr size_t kBytesPerQuery = 6656;

  // queries: [ids][padded], prepared. A query is not its own neighbour.
  Calibrator(const Space& space, std::shared_ptr<const Quantizer> quantizer,
             std::vector<float> queries, std::vector<RowId> ids);

  // These make the first pass. A batch is prepared rows[count][padded], with what is known of each.
  void measure_errors(Encoder& encoder);
  std::unique_ptr<BruteForceMatcher> matcher(Engine& engine) const;
  void compare(BruteForceMatcher& matcher, const float* rows, const float* original_norms,
               const RowId* ids, const Encoding* encodings, size_t count);

  // Returns the lists that hold neighbours. The second pass must observe every run of those.
  std::vector<uint32_t> begin_second_pass();
  void observe(uint32_t list, const RowRun& run);

  Calibration finish(Engine& engine, const std::function<void()>& poll);

 private:
  // This is one more than the deepest rank, since a row must be reranked before the next is
  // returned.
  static constexpr size_t kNeighbours = Calibration::kDepths.back() + 1;

  struct Neighbour {
    RowId id;
    float rank;
    uint32_t list;
    float margin = 1;     // the smallest margin at which the neighbour is not lost
    float centroid = 0;   // the squared distance from the query to its list's centroid
    uint32_t probes = 0;  // the number of the query's nearest lists that include its list

    bool operator<(const Neighbour& other) const { return rank < other.rank; }
  };

  struct WatchedRow {
    RowId id;
    uint32_t query;
    uint32_t place;  // among the query's neighbours
  };

  const float* query(size_t number) const;
  const Neighbour* neighbour_at(size_t query, size_t curve) const;
  size_t bit_of(RowId id) const;
  void measure(const WatchedRow& watched, uint32_t list, const Entry& entry);
  void measure_centroids(Engine& engine, const std::function<void()>& poll);
  float least_ordinary_distance(const Profile& profile, size_t curve) const;
  Calibration::Levels levels(
      const Profile& profile, size_t curve, float if_none,
      const std::function<float(size_t query, const Neighbour&)>& need) const;
  Calibration::Reach measure_reach(const Profile& profile, size_t curve) const;
  void measure_norms(Calibration& calibration) const;

  Space space_;
  std::shared_ptr<const Quantizer> quantizer_;
  Scoring scoring_;
  std::vector<float> queries_;  // rotated for the second pass
  std::vector<RowId> ids_;
  std::vector<std::vector<Neighbour>> neighbours_;  // heaps in the first pass, then sorted
  std::vector<float> limits_;
  std::vector<uint32_t> duplicates_;          // how many were skipped for each query
  std::vector<WatchedRow> watched_rows_;      // sorted by id
  std::vector<bool> watched_bitmap_;          // a hashed bitmap of those ids
  std::vector<float> squared_distances_;      // from each query to its tenth neighbour
  std::vector<float> residuals_;              // residual norms of those neighbours
  std::vector<float> original_norms_;         // of those neighbours
  std::vector<CentroidDistances> centroids_;  // for each query
  std::vector<float> errors_;                 // errors of the queries' own rows
  float largest_norm_ = 0;                    // of any row
};

}  // namespace gpuivfpq
