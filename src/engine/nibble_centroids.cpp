#include "engine/nibble_centroids.h"

#include <algorithm>
#include <cfloat>
#include <cmath>
#include <type_traits>

#include "engine/byte_loops.h"
#include "engine/simd.h"

namespace gpuivfpq {
namespace {

constexpr uint32_t kFewestLists = 2 * kNibbleTile;
// Larger copies would leave the cache, and would only slow the making of an image.
constexpr size_t kMostFloats = size_t{8} << 20;
// Component i of the copy is means[i] + steps[i] × (nibble - kMiddle).
constexpr float kMiddle = 8;
// For normal values, this step gives 16 levels their least error.
constexpr float kStepsPerDeviation = 3;
// A row's components are multiplied by the steps and then rounded to bytes, so steps that differed
// much more than this would make that rounding coarse.
constexpr float kStepRange = 4;

// The parts of the packed bytes. Byte is std::byte, or const std::byte.
template <class Byte>
struct Parts {
  template <class Value>
  using Array = std::conditional_t<std::is_const_v<Byte>, const Value, Value>*;

  Parts(const Shape& shape, Byte* packed)
      : lists(divide_up(size_t{shape.lists}, kNibbleTile) * kNibbleTile),
        size(divide_up(shape.padded(), kNibbleComponents) * kNibbleComponents),
        packed_(packed) {}

  size_t bytes() const { return (2 * size + 3 * lists) * sizeof(float) + lists * size / 2; }

  // These are for each component.
  Array<float> means() const { return reinterpret_cast<Array<float>>(packed_); }
  Array<float> steps() const { return means() + size; }
  // These are for each list: the squared distance from its copy to the means; the distance from its
  // copy to its centroid; and the norm of its nibbles less kMiddle.
  Array<float> norms() const { return steps() + size; }
  Array<float> errors() const { return norms() + lists; }
  Array<float> nibble_norms() const { return errors() + lists; }
  // ByteLoops::nibble_dots gives the layout.
  Array<uint8_t> nibbles() const {
    return reinterpret_cast<Array<uint8_t>>(nibble_norms() + lists);
  }

  size_t lists;  // this and the next are rounded up
  size_t size;

 private:
  Byte* packed_;
};

void choose_levels(const QuantizerView& quantizer, float* means, float* steps) {
  const uint32_t lists = quantizer.shape().lists;
  const size_t size = quantizer.shape().padded();
  const float share = 1.0F / static_cast<float>(lists);
  for (uint32_t list = 0; list < lists; ++list)
    simd().add_multiple(share, quantizer.centroid(list), size, means);
  std::vector<float> variances(size);
  for (uint32_t list = 0; list < lists; ++list) {
    const float* centroid = quantizer.centroid(list);
    for (size_t i = 0; i < size; ++i)
      variances[i] += share * (centroid[i] - means[i]) * (centroid[i] - means[i]);
  }
  const float least = std::max(FLT_MIN, std::ranges::max(variances) / (kStepRange * kStepRange));
  for (size_t i = 0; i < size; ++i)
    steps[i] = std::sqrt(std::max(least, variances[i])) / kStepsPerDeviation;
}

}  // namespace

size_t NibbleCentroids::bytes(const Shape& shape) {
  if (byte_loops() == nullptr || shape.lists < kFewestLists ||
      shape.centroid_floats() > kMostFloats)
    return 0;
  return Parts<std::byte>(shape, nullptr).bytes();
}

void NibbleCentroids::pack(const QuantizerView& quantizer, std::byte* packed) {
  const Shape& shape = quantizer.shape();
  if (bytes(shape) == 0) return;
  const Parts parts(shape, packed);
  const size_t size = shape.padded();
  const float* means = parts.means();
  const float* steps = parts.steps();
  choose_levels(quantizer, parts.means(), parts.steps());

  const Simd& loops = simd();
  std::vector<int32_t> nibbles(parts.size);
  std::vector<float> levels(size);
  std::vector<float> copy(size);
  for (uint32_t list = 0; list < shape.lists; ++list) {
    const float* centroid = quantizer.centroid(list);
    for (size_t i = 0; i < size; ++i) {
      // The order of the arguments turns NaN into a number.
      const float level = (centroid[i] - means[i]) / steps[i] + kMiddle + 0.5F;
      nibbles[i] = static_cast<int32_t>(std::max(0.0F, std::min(15.0F, level)));
    }
    for (size_t i = 0; i < size; ++i) levels[i] = static_cast<float>(nibbles[i]) - kMiddle;
    for (size_t i = 0; i < size; ++i) copy[i] = means[i] + steps[i] * levels[i];
    parts.norms()[list] = loops.squared_distance(copy.data(), means, size);
    parts.errors()[list] = std::sqrt(loops.squared_distance(copy.data(), centroid, size));
    parts.nibble_norms()[list] = std::sqrt(loops.dot(levels.data(), levels.data(), size));

    const size_t lane = list % kNibbleTile;
    uint8_t* quad = parts.nibbles() + (list - lane) * parts.size / 2 + lane * kQuad;
    for (size_t i = 0; i < size; i += 2 * kQuad, quad += kNibbleTile * kQuad) {
      for (size_t k = 0; k < kQuad; ++k) quad[k] = nibbles[i + k] | nibbles[i + kQuad + k] << 4;
    }
  }
}

// The bounds allow for the rounding to integers, but not for that of floats. So of two centroids
// that all but tie, either may be chosen.
std::vector<float> NibbleCentroids::lower_bounds(const float* vector) const {
  const Parts parts(quantizer_.shape(), packed_);
  const size_t size = quantizer_.shape().padded();
  const Simd& loops = simd();

  // The row's product with a copy is that of these weights with the copy's nibbles.
  std::vector<float> weights(size);
  for (size_t i = 0; i < size; ++i) weights[i] = (vector[i] - parts.means()[i]) * parts.steps()[i];
  std::vector<int8_t> rounded(parts.size);
  const float unit = loops.round_to_bytes(weights.data(), size, rounded.data());
  const float rounding =
      std::sqrt(loops.rounded_distance(weights.data(), rounded.data(), unit, size));
  int32_t total = 0;
  for (const int8_t weight : rounded) total += weight;

  std::vector<int32_t> products(parts.lists);
  byte_loops()->nibble_dots(rounded.data(), parts.nibbles(), parts.lists, parts.size,
                            products.data());

  const float norm = loops.squared_distance(vector, parts.means(), size);
  const float middle = kMiddle * static_cast<float>(total);
  const size_t lists = quantizer_.shape().lists;
  std::vector<float> bounds(lists);
  // The compiler vectorizes this loop only with plain pointers, and with no comparison.
  const int32_t* product = products.data();
  float* bound = bounds.data();
  for (size_t list = 0; list < lists; ++list) {
    const float largest_product =
        unit * (static_cast<float>(product[list]) - middle) + rounding * parts.nibble_norms()[list];
    const float squared = norm + parts.norms()[list] - 2 * largest_product;
    bound[list] = std::sqrt((squared + std::abs(squared)) / 2) - parts.errors()[list];
  }
  return bounds;
}

std::optional<uint32_t> NibbleCentroids::nearest(const float* vector) const {
  if (packed_ == nullptr) return std::nullopt;
  const Simd& loops = simd();
  const auto distance_to = [&](uint32_t list) {
    return std::sqrt(
        loops.squared_distance(vector, quantizer_.centroid(list), quantizer_.shape().padded()));
  };
  const std::vector<float> bounds = lower_bounds(vector);
  uint32_t best = loops.smallest(bounds.data(), bounds.size());
  float least = distance_to(best);
  if (!std::isfinite(least)) return std::nullopt;

  std::vector<uint32_t> rivals;
  for (const float& bound : bounds) {
    if (bound < least) [[unlikely]]
      rivals.push_back(&bound - bounds.data());
  }
  // A centroid has four times the bytes of its copy in ProbeFinder, which reads them all.
  if (rivals.size() > bounds.size() / 4) return std::nullopt;
  for (const uint32_t list : rivals) {
    if (list == best || bounds[list] >= least) continue;
    if (const float distance = distance_to(list); distance < least) {
      best = list;
      least = distance;
    }
  }
  return best;
}

}  // namespace gpuivfpq
