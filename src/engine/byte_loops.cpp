#include "engine/byte_loops.h"

#ifdef __x86_64__
#include <immintrin.h>

#include <algorithm>
#include <array>
#include <cstring>
#endif

namespace gpuivfpq {

#ifdef __x86_64__
namespace {

constexpr size_t kTileBytes = kNibbleTile * kQuad;  // for eight components

int32_t quad_at(const int8_t* bytes) {
  int32_t quad = 0;
  std::memcpy(&quad, bytes, sizeof quad);
  return quad;
}

[[gnu::target("avx2")]] __m256i load(const void* address) {
  return _mm256_loadu_si256(static_cast<const __m256i*>(address));
}

// Products are added in 16 bits for kNibbleComponents components, which cannot overflow.
[[gnu::target("avx2")]] void nibble_dots_avx2(const int8_t* point, const uint8_t* nibbles,
                                              size_t count, size_t size, int32_t* products) {
  static_assert(kNibbleComponents / 2 * 15 * 127 <= INT16_MAX);
  constexpr size_t kQuads = kNibbleComponents / kQuad;
  const __m256i low_half = _mm256_set1_epi8(15);
  std::fill_n(products, count, 0);
  for (size_t first = 0; first < count; first += kNibbleTile) {
    for (size_t i = 0; i < size; i += kNibbleComponents, nibbles += kQuads / 2 * kTileBytes) {
      __m256i quads[kQuads];
      for (size_t q = 0; q < kQuads; ++q)
        quads[q] = _mm256_set1_epi32(quad_at(point + i + q * kQuad));
#pragma GCC unroll 1
      for (size_t v = 0; v < kNibbleTile; v += 8) {
        __m256i sum = _mm256_setzero_si256();
        for (size_t q = 0; q < kQuads; q += 2) {
          const __m256i both = load(nibbles + q / 2 * kTileBytes + v * kQuad);
          const __m256i low = _mm256_and_si256(both, low_half);
          const __m256i high = _mm256_and_si256(_mm256_srli_epi16(both, 4), low_half);
          sum = _mm256_add_epi16(sum, _mm256_maddubs_epi16(low, quads[q]));
          sum = _mm256_add_epi16(sum, _mm256_maddubs_epi16(high, quads[q + 1]));
        }
        int32_t* totals = products + first + v;
        _mm256_storeu_si256(
            reinterpret_cast<__m256i*>(totals),
            _mm256_add_epi32(load(totals), _mm256_madd_epi16(sum, _mm256_set1_epi16(1))));
      }
    }
  }
}

// The high halves stay in place, so their sums are 16 times too large until the end.
[[gnu::target("avx512f,avx512vnni")]] void nibble_dots_vnni(const int8_t* point,
                                                            const uint8_t* nibbles, size_t count,
                                                            size_t size, int32_t* products) {
  constexpr size_t kRegisters = kNibbleTile / 16;
  const __m512i low_half = _mm512_set1_epi8(15);
  const __m512i high_half = _mm512_set1_epi8(~15);
  for (size_t first = 0; first < count; first += kNibbleTile) {
    __m512i low[kRegisters] = {};
    __m512i high[kRegisters] = {};
    for (size_t i = 0; i < size; i += 2 * kQuad, nibbles += kTileBytes) {
      const __m512i low_point = _mm512_set1_epi32(quad_at(point + i));
      const __m512i high_point = _mm512_set1_epi32(quad_at(point + i + kQuad));
      for (size_t r = 0; r < kRegisters; ++r) {
        const __m512i both = _mm512_loadu_si512(nibbles + r * sizeof both);
        low[r] = _mm512_dpbusd_epi32(low[r], _mm512_and_si512(both, low_half), low_point);
        high[r] = _mm512_dpbusd_epi32(high[r], _mm512_and_si512(both, high_half), high_point);
      }
    }
    std::array<int32_t, kNibbleTile> low_sums;
    std::array<int32_t, kNibbleTile> high_sums;
    for (size_t r = 0; r < kRegisters; ++r) {
      _mm512_storeu_si512(&low_sums[r * 16], low[r]);
      _mm512_storeu_si512(&high_sums[r * 16], high[r]);
    }
    for (size_t v = 0; v < kNibbleTile; ++v)
      products[first + v] = low_sums[v] + (high_sums[v] >> 4);
  }
}

// A lane has one codeword. Its key is its squared distance followed by its code, so one minimum
// finds both.
template <size_t kQuads>
[[gnu::target("avx2")]] ByteMatch nearest_in_quads(const int16_t* point, const uint8_t* codewords,
                                                   const uint8_t* upcoming) {
  __m256i even_point[kQuads];
  __m256i odd_point[kQuads];
  for (size_t q = 0; q < kQuads; ++q, point += kQuad) {
    even_point[q] = _mm256_unpacklo_epi16(_mm256_set1_epi16(point[0]), _mm256_set1_epi16(point[2]));
    odd_point[q] = _mm256_unpacklo_epi16(_mm256_set1_epi16(point[1]), _mm256_set1_epi16(point[3]));
  }
  __m256i codes = _mm256_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7);
  __m256i least = _mm256_set1_epi32(INT32_MAX);
  for (size_t at = 0; at < 256 * kQuads * kQuad;) {
    __m256i sum = _mm256_setzero_si256();
    for (size_t q = 0; q < kQuads; ++q, at += sizeof sum) {
      __builtin_prefetch(upcoming + at);
      const __m256i bytes = load(codewords + at);
      const __m256i even =
          _mm256_sub_epi16(_mm256_and_si256(bytes, _mm256_set1_epi16(255)), even_point[q]);
      const __m256i odd = _mm256_sub_epi16(_mm256_srli_epi16(bytes, 8), odd_point[q]);
      sum = _mm256_add_epi32(sum, _mm256_madd_epi16(even, even));
      sum = _mm256_add_epi32(sum, _mm256_madd_epi16(odd, odd));
    }
    least = _mm256_min_epi32(least, _mm256_or_si256(_mm256_slli_epi32(sum, 8), codes));
    codes = _mm256_add_epi32(codes, _mm256_set1_epi32(8));
  }
  least = _mm256_min_epi32(least, _mm256_permute2x128_si256(least, least, 1));
  least = _mm256_min_epi32(least, _mm256_srli_si256(least, 8));
  least = _mm256_min_epi32(least, _mm256_srli_si256(least, 4));
  const uint32_t key = _mm256_cvtsi256_si32(least);
  return {static_cast<uint8_t>(key), key >> 8};
}

ByteMatch nearest_bytes_avx2(const int16_t* point, const uint8_t* codewords, size_t quads,
                             const uint8_t* upcoming) {
  constexpr std::array kVersions = {nearest_in_quads<1>, nearest_in_quads<2>, nearest_in_quads<3>,
                                    nearest_in_quads<4>};
  static_assert(kVersions.size() == kMostQuads);
  return kVersions[quads - 1](point, codewords, upcoming);
}

const ByteLoops kAvx2 = {nibble_dots_avx2, nearest_bytes_avx2};
const ByteLoops kVnni = {nibble_dots_vnni, nearest_bytes_avx2};

}  // namespace
#endif

std::vector<const ByteLoops*> byte_loop_versions() {
  std::vector<const ByteLoops*> versions;
#ifdef __x86_64__
  if (__builtin_cpu_supports("avx512vnni")) versions.push_back(&kVnni);
  if (__builtin_cpu_supports("avx2")) versions.push_back(&kAvx2);
#endif
  return versions;
}

const ByteLoops* byte_loops() {
  static const std::vector<const ByteLoops*> versions = byte_loop_versions();
  return versions.empty() ? nullptr : versions.front();
}

}  // namespace gpuivfpq
