#include "matcher.cuh"

#include <algorithm>
#include <vector>

#include "pairwise_distance.cuh"

namespace gpuivfpq::gpu {
namespace {

struct MatchArrays {
  const float* distances;  // [rows][queries], squared
  const float* limits;
  const float* original_norms;
  Match* matches;
  uint32_t* count;
};

// Each thread ranks one row for one query, and appends a Match if the rank is below the limit.
__global__ void match_kernel(MatchArrays arrays, Scoring scoring, uint32_t rows, uint32_t queries) {
  const size_t at = global_thread_index();
  if (at >= size_t{rows} * queries) return;
  const uint32_t row = at / queries;
  const uint32_t query = at % queries;
  const float rank = scoring.rank(arrays.distances[at], arrays.original_norms[row]);
  if (rank < arrays.limits[query]) arrays.matches[atomicAdd(arrays.count, 1)] = {query, row, rank};
}

class GpuMatcher final : public BruteForceMatcher {
 public:
  GpuMatcher(std::shared_ptr<GpuResources> resources, const Points& queries, const Scoring& scoring)
      : resources_(std::move(resources)),
        count_(queries.rows),
        width_(queries.width),
        scoring_(scoring) {
    queries_.upload(queries.data, queries.rows * width_);
  }

  void match(const float* rows, const float* original_norms, size_t count, const float* limits,
             const std::function<void(const Match&)>& visit) override {
    const cudaStream_t stream = resources_->stream();
    const size_t pairs = count * count_;
    rows_.upload(rows, count * width_);
    squared_distances(stream, Points::packed(rows_.data(), count, width_), queries_.data(), count_,
                      distances_.reserve(pairs));
    const MatchArrays arrays{distances_.data(), limits_.upload(limits, count_),
                             original_norms_.upload(original_norms, count), matches_.reserve(pairs),
                             found_.zeros(1)};
    match_kernel<<<divide_up(pairs, kThreads), kThreads, 0, stream>>>(arrays, scoring_, count,
                                                                      count_);
    check_launch();

    uint32_t found = 0;
    found_.download(&found, 1);
    std::vector<Match> part;
    for (size_t first = 0; first < found; first += part.size()) {
      part.resize(std::min<size_t>(kMatchesPerCopy, found - first));
      matches_.download(part.data(), part.size(), first);
      for (const Match& match : part) {
        if (match.rank < limits[match.query]) visit(match);
      }
    }
  }

 private:
  static constexpr size_t kMatchesPerCopy = 16384;

  std::shared_ptr<GpuResources> resources_;
  uint32_t count_;
  uint32_t width_;
  Scoring scoring_;
  DeviceArray<float> queries_{resources_->stream()};
  DeviceArray<float> limits_{resources_->stream()};
  DeviceArray<float> rows_{resources_->stream()};
  DeviceArray<float> original_norms_{resources_->stream()};
  DeviceArray<float> distances_{resources_->stream()};
  DeviceArray<Match> matches_{resources_->stream()};
  DeviceArray<uint32_t> found_{resources_->stream()};
};

}  // namespace

std::unique_ptr<BruteForceMatcher> make_matcher(std::shared_ptr<GpuResources> resources,
                                                const Points& queries, const Scoring& scoring) {
  return std::make_unique<GpuMatcher>(std::move(resources), queries, scoring);
}

}  // namespace gpuivfpq::gpu
