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

inline float from_key(Key key) {
  const Key bits = (key & kSignBit) != 0 ? key ^ kSignBit : ~key;
  float value = 0;
  memcpy(&value, &bits, sizeof value);
  return value;
}

// Bounds the relative rounding error of any single-precision sum over a vector's components.
GPUIVFPQ_SHARED inline float sum_rounding(const Shape& shape) {
  return static_cast<float>(shape.padded() + shape.subvectors + 16) * 0x1p-23F;
}

// The error to store for a row, from three squared norms, with the rounding of preparing the row
// and of taking its residual allowed for.
GPUIVFPQ_SHARED inline float error_bound(const Shape& shape, float error, float residual,
                                         float centroid) {
  return sqrtf(error) * (1 + sum_rounding(shape)) + 0x1p-21F * (sqrtf(residual) + sqrtf(centroid));
}

struct Scoring {
  float margin = 1;  // 1 makes the key a true lower bound; less makes it a likely one
  // The margin was measured on errors up to this. Larger ones, of rows unlike those that were
  // trained on, are not random, so their margin rises to 1.
  float usual_error = INFINITY;
  float shrink = 1;  // relative allowance for rounding in the distance to the centroid
  float slack = 0;   // absolute allowance for rounding in the squared estimate
  // Inner product only: the rank is length × (slope × squared distance - ceiling).
  float slope = 0;
  float ceiling = 1;

  GPUIVFPQ_SHARED float rank(float squared, float length) const {
    return slope == 0 ? squared : length * (slope * squared - ceiling);
  }

  // `coarse` is |q - c|² and `lookups` is -2 q·r.
  GPUIVFPQ_SHARED Key key(float coarse, float lookups, float term, float error,
                          float length) const {
    const float estimate = sqrtf(positive(coarse * shrink + term + lookups - slack));
    if (estimate <= error) {
      // The row lies `error` from its decoded vector, so it is far if the query is close to that.
      const float most = sqrtf(positive(coarse * (2 - shrink) + term + lookups + slack));
      const float least = positive(0.99F * error - most);
      return to_key(rank(least * least, length));
    }
    float own = margin;
    if (error > usual_error) {
      own = error < 1.5F * usual_error ? margin + (1 - margin) * 2 * (error / usual_error - 1) : 1;
    }
    return to_key(rank((estimate - error) * positive(estimate + error * (1 - 2 * own)), length));
  }

 private:
  GPUIVFPQ_SHARED static float positive(float value) { return value > 0 ? value : 0; }
};

}  // namespace gpuivfpq
