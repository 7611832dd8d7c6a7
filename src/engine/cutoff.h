// Decides from a lower bound on a row's lookups whether its key is above a limit, usually without
// the square root that the key needs. This saves time, and changes no result.
#pragma once

#include <algorithm>
#include <cmath>

#include "engine/rows.h"
#include "engine/scoring.h"

namespace gpuivfpq {

class Cutoff {
 public:
  // An instance serves the rows of one list, whose centroid is at squared distance `coarse`.
  Cutoff(const Scoring& scoring, Key limit, float coarse)
      : scoring_(scoring), limit_(limit), coarse_(coarse) {
    if (scoring.slope != 0) return;
    constexpr float kAllowance = 1.001F;  // for rounding in the key
    const float squared = from_key(limit);
    least_excess_ = kAllowance * squared;
    per_error_ =
        2 * kAllowance * std::sqrt(squared) * std::max(scoring.margin, scoring.close_margin);
  }

  bool rules_out(float lookups, const Entry& row) const {
    return far_past_limit(lookups, row.term, row.error) ||
           scoring_.rules_out(limit_, coarse_, lookups, row.term, row.error, row.original_norm);
  }

  // Clears the flags of those rows of a run that are far past the limit, which are most of the rows
  // that rules_out() would. Returns the number of flags left. lookups, flags: [run.count]
  uint32_t clear_far_rows(const RowRun& run, const float* lookups,
                          uint32_t* __restrict flags) const {
    // RowLayout puts the terms and then the errors right after the filter words.
    const size_t capacity = run.layout.capacity();
    const auto* terms =
        reinterpret_cast<const float*>(run[0].words + capacity * run.layout.words());
    const float* errors = terms + capacity;
    // The compiler vectorizes this loop.
    uint32_t left = 0;
    for (size_t slot = 0, count = run.count; slot < count; ++slot) {
      flags[slot] &= far_past_limit(lookups[slot], terms[slot], errors[slot]) ? 0 : 1;
      left += flags[slot];
    }
    return left;
  }

 private:
  // A key is t², where t² + 2 t × error × cosine equals `excess`. For an error of up to
  // usual_error, that cosine is at most the larger of the two margins.
  bool far_past_limit(float lookups, float term, float error) const {
    const float excess =
        coarse_ * scoring_.shrink + term + lookups - scoring_.slack - error * error;
    const bool past = excess > least_excess_ + (per_error_ + 1e-5F * error) * error;
    const bool usual = error <= scoring_.usual_error;
    return static_cast<int>(past) + static_cast<int>(usual) == 2;
  }

  Scoring scoring_;
  Key limit_;
  float coarse_;
  float least_excess_ = INFINITY;
  float per_error_ = 0;
};

}  // namespace gpuivfpq
