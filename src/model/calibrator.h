// Measures what recall costs, with held-out rows as queries, in two passes over the rows: the
// first finds each query's true neighbours, and the second sees how the index stored them.
#pragma once

#include <cstddef>
#include <memory>
#include <vector>

#include "engine/engine.h"
#include "model/calibration.h"

namespace gpuivfpq {

class Calibrator {
 public:
  static constexpr size_t kBytesPerQuery = 6144;

  // queries: [ids][padded], prepared. A query is not its own neighbour.
  Calibrator(const Space& space, std::shared_ptr<const Quantizer> quantizer,
             std::vector<float> queries, std::vector<RowId> ids);

  // The first pass. A batch is prepared rows[count][padded], with their norms and ids.
  std::unique_ptr<Matcher> matcher(Engine& engine) const;
  void compare(Matcher& matcher, const float* rows, const float* lengths, const RowId* ids,
               size_t count);

  // The second pass.
  void observe(uint32_t list, const RowRun& run);

  Calibration finish(const std::function<void()>& poll);

 private:
  // One more than the deepest rank, since a row must be reranked before the next is returned.
  static constexpr size_t kNeighbours = Calibration::kDepths.back() + 1;

  struct Neighbour {
    RowId id;
    float rank;
    uint32_t list = 0;
    float margin = 1;  // the least at which it is not lost

    bool operator<(const Neighbour& other) const { return rank < other.rank; }
  };

  static constexpr uint32_t kItself = UINT32_MAX;
  struct Sighting {
    RowId id;
    uint32_t query;
    uint32_t place;  // among the query's neighbours, or kItself
  };

  const float* query(size_t number) const;
  size_t bit_of(RowId id) const;
  void begin_second_pass();
  void measure(const Sighting& sighting, uint32_t list, const Entry& entry);
  void measure_norms(Calibration& calibration) const;

  std::shared_ptr<const Quantizer> quantizer_;
  Scoring scoring_;
  std::vector<float> queries_;  // rotated for the second pass
  std::vector<RowId> ids_;
  std::vector<std::vector<Neighbour>> neighbours_;  // heaps in the first pass, then sorted
  std::vector<float> limits_;
  std::vector<uint32_t> copies_;          // of each query, passed over
  std::vector<Sighting> sightings_;       // by id
  std::vector<bool> sighted_;             // a hash of those ids, which rules most rows out
  std::vector<float> squared_distances_;  // from each query to its tenth neighbour
  std::vector<float> residuals_;          // of the same rows
  std::vector<float> errors_;             // of the queries themselves
};

}  // namespace gpuivfpq
