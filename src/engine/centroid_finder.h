// Assigns many rows to their nearest centroids on the CPU, without a copy of the centroids.
//
// Up to kMostExact centroids, a row is compared with all of them. More are first clustered into
// groups, and a row is compared only with the centroids of its nearest groups. It then sometimes
// gets a centroid that is only nearly the nearest.
#pragma once

#include <cstdint>
#include <vector>

#include "engine/engine.h"
#include "engine/threads.h"

namespace gpuivfpq {

class CentroidFinder {
 public:
  static constexpr uint32_t kMostExact = 4096;

  // centroids: [count][width]. They must outlive this object, and stay unchanged.
  CentroidFinder(const float* centroids, uint32_t count, uint32_t width, const Threads& threads);

  // labels[r] = the centroid of point r, for points of one subspace. A point's label depends
  // neither on the other points nor on the number of threads.
  void assign(const Points& points, uint32_t* labels) const;

 private:
  class Visits;

  uint32_t groups() const { return starts_.size() - 1; }
  uint32_t group_size(uint32_t group) const { return starts_[group + 1] - starts_[group]; }
  const float* centroid(size_t number) const { return centroids_ + number * width_; }

  void make_groups();
  void sort_into_groups(const std::vector<uint32_t>& labels);
  void move_to_mean(uint32_t group);
  Visits choose_groups(const Points& points) const;
  void compare(const Points& points, const Visits& visits, uint32_t* labels) const;

  const float* centroids_;
  uint32_t count_;
  uint32_t width_;
  Threads threads_;
  std::vector<float> norms_;       // squared, as [count]
  std::vector<uint32_t> members_;  // the centroids' numbers, group by group and ascending in each
  std::vector<uint32_t> starts_;   // where each group starts in members_, and where the last ends
  std::vector<float> means_;       // [groups][width]; empty if there is only one group
  std::vector<float> mean_norms_;  // squared
};

}  // namespace gpuivfpq
