// Finds a vector's nearest lists on the CPU. Reading the centroids is most of the cost, so a copy
// rounded to bytes rules out all but a few; the result is the same as without it.
#pragma once

#include <cstdint>
#include <vector>

#include "engine/engine.h"
#include "engine/quantizer_view.h"

namespace gpuivfpq {

struct Probe {
  uint32_t list;
  float distance;  // squared distance to the list's centroid
};

// The lists that one search may probe, nearest first.
struct ProbeOrder {
  std::vector<Probe> probes;
  size_t wanted;                // so many are probed whatever passes the query's filter
  CentroidDistances centroids;  // as they are if all of `probes` are probed
};

class ProbeFinder {
 public:
  // The quantizer's floats must outlive this object.
  explicit ProbeFinder(const QuantizerView& quantizer);

  // These let the rounded copy lie in the caller's memory. pack() fills bytes() bytes, and the
  // constructor's result reads them for as long as it lives.
  static size_t bytes(const Shape& shape);
  static void pack(const QuantizerView& quantizer, std::byte* packed);
  ProbeFinder(const QuantizerView& quantizer, const std::byte* packed)
      : quantizer_(quantizer), borrowed_(packed) {}

  // Returns the `count` nearest of the lists, nearest first. Ties go to the lower list number.
  std::vector<Probe> nearest(const float* vector, uint32_t count, ListRange lists = {}) const;
  // `vector` is the query's, rotated.
  ProbeOrder order_for(const float* vector, const EngineQuery& query) const;

 private:
  struct Rounding {
    float step;
    float error;  // upper bound on the distance from the centroid to its rounded copy
    double norm;  // squared, of the rounded copy
  };

  // Bounds on the distances, not squared, to the centroids of a range of lists.
  struct Bounds {
    std::vector<float> least;  // [lists]
    float limit;               // the wanted number of lists lie within this
  };

  Bounds bounds(const float* vector, uint32_t count, ListRange lists) const;
  void measure(const float* vector, ListRange lists, Bounds& bounds,
               std::vector<Probe>& probes) const;

  // The packed bytes are a Rounding for each list, and then the centroids in steps, as
  // int8_t[lists][padded].
  const std::byte* packed() const { return borrowed_ != nullptr ? borrowed_ : owned_.data(); }
  static size_t steps_offset(const Shape& shape);

  QuantizerView quantizer_;
  std::vector<std::byte> owned_;
  const std::byte* borrowed_ = nullptr;
};

}  // namespace gpuivfpq
