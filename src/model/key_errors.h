// Learns from one query's reranked rows how far its keys are from the true distances, and from that
// how many of its unread candidates are likely to be nearer than their keys say.
// docs/design.md, "Checking the margin", explains it.
#pragma once

#include <span>

#include "engine/engine.h"
#include "model/calibration.h"

namespace gpuivfpq {

// Each `scoring` below is the one that made the candidates' keys, and each rank is a Scoring::rank.
class KeyErrors {
 public:
  // Candidates that carry fine-code ranks do not carry their errors, so a typical one is assumed.
  KeyErrors(const Profile& profile, bool fine_codes);

  void add(const Scoring& scoring, const Candidate& candidate, double true_rank);

  // Returns about the rank of the row that will take this candidate's place in the true order.
  double rank_in_place_of(const Scoring& scoring, const Candidate& candidate) const;

  // Returns whether no more than `allowed` of the unread candidates are expected to have a true
  // rank below `rank`. They are in the order of their keys, and `further` more are taken to be as
  // close as the last.
  bool few_are_nearer(const Scoring& scoring, std::span<const Candidate> unread, size_t further,
                      double rank, double allowed) const;

 private:
  // A row's true rank is `middle` if its error is at a right angle to the line from the query to
  // its decoded vector, and falls by `per_cosine` for each unit of that angle's cosine.
  struct Spread {
    double middle;
    double per_cosine;

    double cosine_at(double rank) const { return (middle - rank) / per_cosine; }
  };

  float error_of(const Candidate& candidate) const;
  Spread spread_of(const Scoring& scoring, const Candidate& candidate) const;

  const Profile& profile_;
  bool fine_codes_;
  double random_deviation_;  // of the cosine between random directions
  // The count, sum and sum of squares of the cosines that the rows have shown. They start as if a
  // few rows had shown random ones.
  double count_;
  double sum_ = 0;
  double squares_;
  double last_cosine_ = INFINITY;  // these two are of the row that was added last
  float last_error_ = 0;
};

}  // namespace gpuivfpq
