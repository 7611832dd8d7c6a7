#include "engine/probes.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "engine/scoring.h"
#include "engine/simd.h"

namespace gpuivfpq {
namespace {

// Upper bound on the error that underflowing squares cause in a distance.
constexpr float kUnderflow = 1e-15F;

}  // namespace

ProbeFinder::ProbeFinder(const Quantizer& quantizer)
    : quantizer_(quantizer), rounded_(quantizer.shape().centroid_floats()) {
  const Shape& shape = quantizer.shape();
  const size_t size = shape.padded();
  const Simd& loops = simd();
  roundings_.reserve(shape.lists);
  for (uint32_t list = 0; list < shape.lists; ++list) {
    const float* centroid = quantizer.centroid(list);
    int8_t* bytes = &rounded_[list * size];
    const float step = loops.round_to_bytes(centroid, size, bytes);
    const float error = std::sqrt(loops.rounded_distance(centroid, bytes, step, size));
    const float norm = std::sqrt(loops.dot(centroid, centroid, size));
    roundings_.push_back({step, error + (error + norm) * sum_rounding(shape) + kUnderflow});
  }
}

// Returns the lists that may be among the `count` nearest. It omits those whose lower bound exceeds
// the upper bounds of `count` others.
std::vector<Probe> ProbeFinder::candidate_lists(const float* vector, uint32_t count,
                                                ListRange lists) const {
  const Shape& shape = quantizer_.shape();
  const size_t size = shape.padded();
  const uint32_t choices = lists.size(shape);
  std::vector<float> least(choices);
  float limit = INFINITY;
  if (count <= choices / 2) {
    const auto rounded_distance = simd().rounded_distance;
    std::vector<Key> most(choices);
    for (uint32_t i = 0; i < choices; ++i) {
      const uint32_t list = lists.first + i;
      const auto [step, error] = roundings_[list];
      const float distance =
          std::sqrt(rounded_distance(vector, &rounded_[list * size], step, size));
      const float tolerance = error + distance * sum_rounding(shape);
      least[i] = distance - tolerance;
      most[i] = to_key(std::abs(distance + tolerance));  // so that a NaN comes last
    }
    std::nth_element(most.begin(), most.begin() + count - 1, most.end());
    limit = from_key(most[count - 1]);
  }

  std::vector<Probe> probes;
  for (uint32_t list = lists.first; list < lists.first + choices; ++list) {
    if (least[list - lists.first] > limit) continue;
    probes.push_back({list, simd().squared_distance(vector, quantizer_.centroid(list), size)});
  }
  return probes;
}

std::vector<Probe> ProbeFinder::nearest(const float* vector, uint32_t count,
                                        ListRange lists) const {
  std::vector<Probe> probes = candidate_lists(vector, count, lists);
  std::ranges::sort(
      probes, {}, [](const Probe& probe) { return std::pair(to_key(probe.distance), probe.list); });
  probes.resize(count);
  return probes;
}

}  // namespace gpuivfpq
