// The arithmetic that both engines share: how a row's codes become its sort key.
// docs/design.md, "Keys", derives it.
#pragma once

#include <cmath>
#include <cstdint>
#include <cstring>

#include "engine/quantizer.h"

namespace gpuivfpq {

// A float whose bits are arranged to compare as integers, so that NaN cannot upset a sort.
using Key = uint32_t;
inline constexpr Key kExcluded = 0xFFFFFFFF;
inline constexpr Key kSignBit = 0x80000000;

GPUIVFPQ_SHARED inline Key to_key(float value) {
  Key bits = 0;
  memcpy(&bits, &value, sizeof bits);
  const Key key = (bits & kSignBit) != 0 ? ~bits : bits | kSignBit;
  return key == kExcluded ? kExcluded - 1 : key;
}

GPUIVFPQ_SHARED inline float from_key(Key key) {
  const Key bits = (key & kSignBit) != 0 ? key ^ kSignBit : ~key;
  float value = 0;
  memcpy(&value, &bits, sizeof value);
  return value;
}

// Bounds the relative rounding error of any single-precision sum over a vector's components.
GPUIVFPQ_SHARED inline float sum_rounding(const Shape& shape) {
  return static_cast<float>(shape.padded() + shape.subvectors + 16) * 0x1p-23F;
}

// Bounds how far a vector, as an engine rotates it, is from a true rotation of it, relative to its
// norm. Rounding the products takes up to half of this, and the stored matrix may take a quarter.
GPUIVFPQ_SHARED inline float rotation_rounding(const Shape& shape) {
  const auto size = static_cast<float>(shape.padded());
  return shape.rotated != 0 ? sqrtf(size) * (size + 32) * 0x1p-24F : 0;
}

// Returns the error to store for a row, from the squared norms of its error, residual and centroid.
// It allows for the rounding in preparing the row, rotating it and taking its residual.
GPUIVFPQ_SHARED inline float error_bound(const Shape& shape, float error, float residual,
                                         float centroid) {
  return sqrtf(error) * (1 + sum_rounding(shape)) +
         (0x1p-21F + rotation_rounding(shape)) * (sqrtf(residual) + sqrtf(centroid));
}

// Returns four standard deviations of the cosine between random directions.
inline float random_cosine(const Shape& shape) {
  return fminf(1, 4 / sqrtf(static_cast<float>(shape.padded())));
}

// A query, a row and the row's decoded vector form a triangle. Codes give two of its sides: the
// estimate and the error. The third is the distance, and follows from the cosine between the error
// and the direction from the query. A key assumes that this cosine is at most a margin.
struct Scoring {
  float margin = 1;  // 1 makes the key a true lower bound; less makes it a likely one
  // `margin` was calibrated on rows whose distances are large compared with their errors. For
  // closer rows the margin rises toward this value.
  float close_margin = 0;
  // Larger errors than this belong to outliers, which are unlike the training rows. Such errors do
  // not point in random directions, so their margin rises to 1.
  float usual_error = INFINITY;
  float shrink = 1;  // relative allowance for rounding in the distance to the centroid
  float slack = 0;   // absolute allowance for rounding in the squared estimate
  // Inner product only: the rank is original_norm × (slope × squared distance - ceiling).
  float slope = 0;
  float ceiling = 1;

  GPUIVFPQ_SHARED float rank(float squared, float original_norm) const {
    return slope == 0 ? squared : original_norm * (slope * squared - ceiling);
  }

  // For inner product, returns whether a row's norm is so small that its key would exceed `limit`
  // even if it were parallel to the query.
  GPUIVFPQ_SHARED bool norm_too_small(Key limit, float original_norm) const {
    return slope != 0 && to_key(rank(0, original_norm)) > limit;
  }

  // `coarse` is |q - c|² and `lookups` is -2 q·r.
  GPUIVFPQ_SHARED Key key(float coarse, float lookups, float term, float error,
                          float original_norm) const {
    const float estimate = coarse * shrink + term + lookups - slack;  // squared
    const float excess = estimate - error * error;
    if (!(excess > 0)) {
      // The query is closer to the decoded vector than the row is. The stored error was rounded up.
      const float most = sqrtf(positive(coarse * (2 - shrink) + term + lookups + slack));
      const float least = positive(0.98F * error - most);
      return to_key(rank(least * least, original_norm));
    }
    float cosine = margin + positive(close_margin - margin) * (error * error / estimate);
    if (error > usual_error) {
      cosine =
          error < 1.5F * usual_error ? cosine + (1 - cosine) * 2 * (error / usual_error - 1) : 1;
    }
    const float along = error * cosine;
    const float distance = sqrtf(along * along + excess) - along;
    return to_key(rank(distance * distance, original_norm));
  }

  // Returns whether a row's key is certainly above `limit`, given only a lower bound on its
  // lookups.
  bool rules_out(Key limit, float coarse, float lookups, float term, float error,
                 float original_norm) const {
    return coarse * shrink + term + lookups - slack > error * error &&
           key(coarse, lookups, term, error, original_norm) > limit;
  }

  // Inverts key(): returns the smallest margin at which a row's key is within `distance`.
  // `distance` and `estimate` are squared.
  float margin_for(float distance, float estimate, float error) const {
    const float excess = estimate - error * error;
    if (excess <= 0 || error == 0) return -1;
    if (distance <= 0) return 1;
    const float cosine = (excess - distance) / (2 * error * sqrtf(distance));
    const float closeness = error * error / estimate;
    const float needed =
        cosine >= close_margin ? cosine : (cosine - close_margin * closeness) / (1 - closeness);
    return fminf(fmaxf(needed, -1), 1);
  }

 private:
  GPUIVFPQ_SHARED static float positive(float value) { return value > 0 ? value : 0; }
};

}  // namespace gpuivfpq
