#include "statistics/recall_history.h"

#include <cmath>

namespace gpuivfpq {
namespace {

// Newer and older samples differ clearly if their means are this many standard errors apart.
constexpr double kClearChange = 4.5;
// Without this, rounding would make a change out of samples that are all equal.
constexpr double kLeastVariance = 1e-6;

}  // namespace

RecallHistory::Sums& RecallHistory::Sums::operator+=(const Sums& other) {
  samples += other.samples;
  weight += other.weight;
  squared_weight += other.squared_weight;
  recall += other.recall;
  squared_recall += other.squared_recall;
  return *this;
}

void RecallHistory::add(double recall, double weight, Time time) {
  for (Bucket& bucket : buckets_) {
    if (time - bucket.opened > kMostAge) bucket = {};
  }
  const Bucket& last = buckets_[newest_];
  if (last.sums.samples == 0 || last.sums.samples == kBucketSamples ||
      time - last.opened > kMostAge / kBuckets) {
    newest_ = (newest_ + 1) % kBuckets;
    buckets_[newest_] = {.opened = time};
  }
  buckets_[newest_].sums += {1, weight, weight * weight, weight * recall, weight * recall * recall};
}

RecallHistory::Sums RecallHistory::total(size_t first, size_t end) const {
  Sums sums;
  for (size_t age = first; age < end; ++age)
    sums += buckets_[(newest_ + kBuckets - age) % kBuckets].sums;
  return sums;
}

// Finds the clearest change among so many buckets. Returns `buckets` if there is none.
size_t RecallHistory::buckets_since_change(size_t buckets) const {
  const Sums all = total(0, buckets);
  const double variance = all.squared_recall / all.weight - all.mean() * all.mean();
  const auto variance_of_mean = [&](const Sums& part) {
    return (variance + kLeastVariance) * part.squared_weight / (part.weight * part.weight);
  };
  size_t since = buckets;
  double clearest = kClearChange;
  for (size_t split = 1; split < buckets; ++split) {
    const Sums newer = total(0, split);
    const Sums older = total(split, buckets);
    if (newer.samples < kBucketSamples || older.samples < kBucketSamples) continue;
    const double change = std::abs(newer.mean() - older.mean()) /
                          std::sqrt(variance_of_mean(newer) + variance_of_mean(older));
    if (change <= clearest) continue;
    clearest = change;
    since = split;
  }
  return since;
}

ObservedRecall RecallHistory::observed() const {
  if (buckets_[newest_].sums.samples == 0) return {};
  size_t buckets = kBuckets;
  for (size_t fewer = 0; (fewer = buckets_since_change(buckets)) < buckets;) buckets = fewer;
  const Sums sums = total(0, buckets);
  return {sums.mean(), sums.samples};
}

}  // namespace gpuivfpq
