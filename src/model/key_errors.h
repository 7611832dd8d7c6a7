// Learns from one query's reranked rows how far its keys are from the true distances, and from that
// how many of its unread candidates are likely to be nearer than their keys say.
// docs/design.md, "Checking the margin", explains it.
#pragma once

#include <span>

#include "engine/engine.h"
#include "model/calibration.h"

namespace gpuivfpq {

class KeyErrors {
 public:
  explicit KeyErrors(const Profile& profile);

  // Adds a row that had this key at this margin, and whose true Scoring::rank is `rank`.
  void add(float margin, Key key, double rank);

  // Returns whether no more than `allowed` of the unread candidates are expected to have a true
  // rank below `rank`. They are in the order of their keys, and `further` more are taken to be as
  // close as the last.
  bool few_are_nearer(float margin, std::span<const Candidate> unread, size_t further, double rank,
                      double allowed) const;

  // Returns by how much a typical row's rank falls, near `rank`, for each unit of the cosine that
  // Scoring describes.
  double rank_per_cosine(double rank) const;

 private:
  const Profile& profile_;
  double random_deviation_;  // of the cosine between random directions
  // The count, sum and sum of squares of the cosines that the rows have shown. They start as if a
  // few rows had shown random ones.
  double count_;
  double sum_ = 0;
  double squares_;
};

}  // namespace gpuivfpq
