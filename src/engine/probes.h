// Finds a vector's nearest lists on the CPU. Reading the centroids is most of the cost, so a copy
// rounded to bytes rules out all but a few; the result is the same as without it.
#pragma once

#include <cstdint>
#include <vector>

#include "engine/quantizer.h"

namespace gpuivfpq {

struct Probe {
  uint32_t list;
  float distance;  // squared, to its centroid
};

class ProbeFinder {
 public:
  // The quantizer must outlive it.
  explicit ProbeFinder(const Quantizer& quantizer);

  // Nearest first; ties go by the list's number.
  std::vector<Probe> nearest(const float* vector, uint32_t count) const;

  size_t bytes() const { return rounded_.size() + roundings_.size() * sizeof(Rounding); }

 private:
  struct Rounding {
    float step;
    float error;  // at least the distance from the centroid to its rounded copy
  };

  std::vector<Probe> contenders(const float* vector, uint32_t count) const;

  const Quantizer& quantizer_;
  std::vector<int8_t> rounded_;  // [lists][padded], in steps
  std::vector<Rounding> roundings_;
};

}  // namespace gpuivfpq
