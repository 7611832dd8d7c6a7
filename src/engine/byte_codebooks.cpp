#include "engine/byte_codebooks.h"

#include <algorithm>
#include <array>
#include <cfloat>
#include <cmath>

#include "engine/byte_loops.h"

namespace gpuivfpq {
namespace {

// Narrower subvectors have codewords that lie too close together for bytes to tell apart.
constexpr uint32_t kNarrowest = 3;
// A component is a whole number of steps, plus this.
constexpr int kZero = 128;
// A row's component may lie this many steps from zero. A codeword's lies within 127.
constexpr int kFarthest = 512;
static_assert(kMostQuads * kQuad * (kFarthest + kZero) * (kFarthest + kZero) < kByteDistanceLimit);
// If the nearest codeword is within this squared distance, in steps for each component, rounding
// could have hidden a much nearer one.
constexpr uint32_t kTooNear = 4;
// While a subvector is encoded, the codewords of the one that is this far ahead are prefetched.
constexpr size_t kAhead = 4;

// The packed bytes are, for each subvector, the number of steps in one unit, as a float. Then comes
// each one's codewords, laid out for ByteLoops::nearest_bytes.
size_t codewords_offset(const Shape& shape) {
  return whole_cache_lines(shape.subvectors * sizeof(float));
}
size_t quads(const Shape& shape) { return divide_up(shape.width, kQuad); }
size_t codebook_bytes(const Shape& shape) { return kCodewords * quads(shape) * kQuad; }

// Returns the nearest number of steps, plus kZero. `steps` must lie within kFarthest.
int round_steps(float steps) {
  return static_cast<int>(steps + (kFarthest + 0.5F)) - kFarthest + kZero;
}

}  // namespace

size_t ByteCodebooks::bytes(const Shape& shape) {
  if (byte_loops() == nullptr || shape.bits != 8 || shape.width < kNarrowest ||
      quads(shape) > kMostQuads)
    return 0;
  return codewords_offset(shape) + shape.subvectors * codebook_bytes(shape);
}

void ByteCodebooks::pack(const QuantizerView& quantizer, std::byte* packed) {
  const Shape& shape = quantizer.shape();
  if (bytes(shape) == 0) return;
  auto* scales = reinterpret_cast<float*>(packed);
  auto* codebook = reinterpret_cast<uint8_t*>(packed + codewords_offset(shape));
  for (uint32_t s = 0; s < shape.subvectors; ++s, codebook += codebook_bytes(shape)) {
    const std::span values(quantizer.codeword(s, 0), size_t{kCodewords} * shape.width);
    float largest = INT8_MAX * FLT_MIN;
    for (const float value : values) largest = std::max(largest, std::abs(value));
    scales[s] = INT8_MAX / largest;
    for (size_t code = 0; code < kCodewords; ++code) {
      uint8_t* first = codebook + (code / 8 * quads(shape) * 8 + code % 8) * kQuad;
      for (size_t i = 0; i < shape.width; ++i) {
        const float steps = values[code * shape.width + i] * scales[s];
        first[i / kQuad * 8 * kQuad + i % kQuad] = std::isnan(steps) ? 0 : round_steps(steps);
      }
    }
  }
}

void ByteCodebooks::encode(const float* residual, const Codebooks& exact, uint8_t* codes) const {
  if (packed_ == nullptr) return exact.encode(residual, 1, codes);
  const auto nearest_bytes = byte_loops()->nearest_bytes;
  const auto* scales = reinterpret_cast<const float*>(packed_);
  const auto* codewords = reinterpret_cast<const uint8_t*>(packed_ + codewords_offset(shape_));
  const auto codebook = [&](size_t s) {
    return codewords + std::min<size_t>(s, shape_.subvectors - 1) * codebook_bytes(shape_);
  };
  for (uint32_t s = 0; s < shape_.subvectors; ++s, residual += shape_.width) {
    std::array<int16_t, kMostQuads * kQuad> point{};
    bool in_range = true;
    for (size_t i = 0; i < shape_.width && in_range; ++i) {
      const float steps = residual[i] * scales[s];
      in_range = std::abs(steps) <= kFarthest;
      if (in_range) point[i] = static_cast<int16_t>(round_steps(steps));
    }
    const ByteMatch match =
        nearest_bytes(point.data(), codebook(s), quads(shape_), codebook(s + kAhead));
    codes[s] = in_range && match.squared_distance > kTooNear * shape_.width
                   ? match.code
                   : exact.nearest(s, residual);
  }
}

}  // namespace gpuivfpq
