// The recall of an index's latest sampled searches.
#pragma once

#include <array>
#include <chrono>
#include <cstdint>
#include <optional>

#include "cache/time.h"

namespace gpuivfpq {

struct ObservedRecall {
  std::optional<double> recall;  // nothing if there are no samples
  uint64_t samples = 0;
};

// Samples are kept in buckets, and the oldest bucket is forgotten whole. A long history is precise,
// but slow to show a change. So the figure goes back only as far as the last clear change.
class RecallHistory {
 public:
  static constexpr uint32_t kBucketSamples = 256;
  static constexpr size_t kBuckets = 32;
  // No sample counts that is this much older than the newest.
  static constexpr std::chrono::minutes kMostAge = std::chrono::hours(24);

  // `weight` is the number of searches that the sample stands for.
  void add(double recall, double weight, Time time);
  ObservedRecall observed() const;

 private:
  struct Sums {
    uint32_t samples = 0;
    double weight = 0;
    double squared_weight = 0;
    double recall = 0;  // these two are weighted
    double squared_recall = 0;

    Sums& operator+=(const Sums& other);
    double mean() const { return recall / weight; }
  };

  struct Bucket {
    Time opened;
    Sums sums{};
  };

  // Both count buckets from the newest. The first adds up those from `first` to before `end`.
  Sums total(size_t first, size_t end) const;
  size_t buckets_since_change(size_t buckets) const;

  std::array<Bucket, kBuckets> buckets_{};
  size_t newest_ = 0;
};

}  // namespace gpuivfpq
