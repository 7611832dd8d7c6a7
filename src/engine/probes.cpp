#include "engine/probes.h"

#include <algorithm>
#include <cfloat>
#include <cmath>
#include <span>
#include <utility>

#include "engine/scoring.h"
#include "engine/simd.h"

namespace gpuivfpq {
namespace {

// Upper bound on the error that underflowing squares cause in a distance.
constexpr float kUnderflow = 1e-15F;

// Returns an upper bound on the distance from a vector to its rounded copy, from their squared
// distance as computed. It also covers the rounding in distances to that copy.
float rounding_error(const Shape& shape, const float* vector, float squared) {
  const float error = std::sqrt(squared);
  const float norm = std::sqrt(simd().dot(vector, vector, shape.padded()));
  return error + (error + norm) * sum_rounding(shape) + kUnderflow;
}

template <class Integer>
double squared_norm(std::span<const Integer> steps, double step) {
  int64_t sum = 0;
  for (const Integer each : steps) sum += each * each;
  return step * step * static_cast<double>(sum);
}

// A vector rounded to 16-bit steps, so few that its dot product with any bytes fits 32 bits.
struct RoundedQuery {
  RoundedQuery(const Shape& shape, const float* vector) : steps(shape.padded()) {
    const size_t size = shape.padded();
    const auto most = static_cast<float>(std::min<size_t>(INT16_MAX, INT32_MAX / 128 / size));
    for (size_t i = 0; i < size; ++i) step = std::max(step, std::abs(vector[i]) / most);
    float squared = 0;
    for (size_t i = 0; i < size; ++i) {
      // The order of the arguments turns NaN into a number.
      steps[i] = static_cast<int16_t>(std::max(-most, std::min(most, vector[i] / step)));
      const float difference = vector[i] - step * static_cast<float>(steps[i]);
      squared += difference * difference;
    }
    error = rounding_error(shape, vector, squared);
  }

  std::vector<int16_t> steps;
  float step = FLT_MIN;
  float error;
};

}  // namespace

ProbeFinder::ProbeFinder(const QuantizerView& quantizer)
    : quantizer_(quantizer), owned_(bytes(quantizer.shape())) {
  pack(quantizer, owned_.data());
}

size_t ProbeFinder::steps_offset(const Shape& shape) {
  return whole_cache_lines(shape.lists * sizeof(Rounding));
}

size_t ProbeFinder::bytes(const Shape& shape) {
  return steps_offset(shape) + shape.centroid_floats();
}

void ProbeFinder::pack(const QuantizerView& quantizer, std::byte* packed) {
  const Shape& shape = quantizer.shape();
  const size_t size = shape.padded();
  const Simd& loops = simd();
  auto* roundings = reinterpret_cast<Rounding*>(packed);
  auto* rounded = reinterpret_cast<int8_t*>(packed + steps_offset(shape));
  for (uint32_t list = 0; list < shape.lists; ++list) {
    const float* centroid = quantizer.centroid(list);
    int8_t* bytes = &rounded[list * size];
    const float step = loops.round_to_bytes(centroid, size, bytes);
    roundings[list] = {
        step, rounding_error(shape, centroid, loops.rounded_distance(centroid, bytes, step, size)),
        squared_norm<int8_t>({bytes, size}, step)};
  }
}

// Where most lists are wanted, the bounds would save nothing, and so rule out none.
ProbeFinder::Bounds ProbeFinder::bounds(const float* vector, uint32_t count,
                                        ListRange lists) const {
  const Shape& shape = quantizer_.shape();
  const size_t size = shape.padded();
  const uint32_t choices = lists.size(shape);
  std::vector<float> least(choices);
  float limit = INFINITY;
  if (count <= choices / 2) {
    const RoundedQuery query(shape, vector);
    const double query_norm = squared_norm<int16_t>(query.steps, query.step);
    const auto* roundings = reinterpret_cast<const Rounding*>(packed());
    const auto* rounded = reinterpret_cast<const int8_t*>(packed() + steps_offset(shape));
    std::vector<int32_t> products(choices);
    simd().integer_dots(query.steps.data(), &rounded[lists.first * size], choices, size,
                        products.data());
    const float relative = sum_rounding(shape);
    const double twice_step = 2.0 * query.step;
    std::vector<Key> most(choices);
    for (size_t i = 0; i < choices; ++i) {
      const Rounding centroid = roundings[lists.first + i];
      const double squared = query_norm + centroid.norm - twice_step * centroid.step * products[i];
      const float distance = std::sqrt(std::abs(static_cast<float>(squared)));
      const float tolerance = centroid.error + query.error + distance * relative;
      least[i] = distance > tolerance ? distance - tolerance : 0;
      most[i] = to_key(std::abs(distance + tolerance));  // so that a NaN comes last
    }
    // A heap is quicker when few are wanted.
    if (count < choices / 64) {
      std::partial_sort(most.begin(), most.begin() + count, most.end());
    } else {
      std::nth_element(most.begin(), most.begin() + count - 1, most.end());
    }
    limit = from_key(most[count - 1]);
  }
  return {std::move(least), limit};
}

// Adds the lists that may lie within the limit to `probes`, which it keeps sorted, and gives those
// an infinite bound so that none is added twice.
void ProbeFinder::measure(const float* vector, ListRange lists, Bounds& bounds,
                          std::vector<Probe>& probes) const {
  const size_t size = quantizer_.shape().padded();
  for (uint32_t i = 0; i < bounds.least.size(); ++i) {
    if (bounds.least[i] > bounds.limit || bounds.least[i] == INFINITY) continue;
    bounds.least[i] = INFINITY;
    const uint32_t list = lists.first + i;
    probes.push_back({list, simd().squared_distance(vector, quantizer_.centroid(list), size)});
  }
  std::ranges::sort(
      probes, {}, [](const Probe& probe) { return std::pair(to_key(probe.distance), probe.list); });
}

std::vector<Probe> ProbeFinder::nearest(const float* vector, uint32_t count,
                                        ListRange lists) const {
  Bounds known = bounds(vector, count, lists);
  std::vector<Probe> probes;
  measure(vector, lists, known, probes);
  probes.resize(count);
  return probes;
}

ProbeOrder ProbeFinder::order_for(const float* vector, const EngineQuery& query) const {
  const uint32_t most = query.probes_with_filter(quantizer_.shape());
  Bounds known =
      bounds(vector, std::max(query.filter.empty() ? query.probes : most, 3U), query.lists);
  ProbeOrder order{{}, query.probes, {}};
  std::vector<Probe>& probes = order.probes;
  measure(vector, query.lists, known, probes);
  order.centroids = {probes[0].distance, probes.size() > 2 ? probes[2].distance : INFINITY};

  if (query.further.most > query.probes) {
    const float reach = query.further.reach(order.centroids);
    known.limit = std::sqrt(reach);
    measure(vector, query.lists, known, probes);
    const size_t within =
        std::ranges::upper_bound(probes, reach, {}, &Probe::distance) - probes.begin();
    order.wanted = std::clamp<size_t>(within, query.probes, query.further.most);
  }
  if (query.filter.empty()) {
    const float unmeasured = std::ranges::min(known.least);
    order.centroids.unprobed = unmeasured * unmeasured;
    if (order.wanted < probes.size())
      order.centroids.unprobed = std::min(order.centroids.unprobed, probes[order.wanted].distance);
    probes.resize(order.wanted);
  }
  return order;
}

}  // namespace gpuivfpq
