// Highway compiles this file once for each target. Only its headers are used: loading its library
// calibrates a timer, which would cost every new connection about 10 ms.
#include "engine/simd.h"

#include <algorithm>

#ifndef HWY_DISABLED_TARGETS
#define HWY_DISABLED_TARGETS (HWY_SSSE3 | HWY_SSE4 | HWY_AVX3_DL)
#endif
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "engine/simd.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace gpuivfpq::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;
using Floats = hn::CappedTag<float, kPanelVectors / 2>;

template <bool kDifferences>
float accumulate(const float* left, const float* right, size_t size) {
  const Floats tag;
  const size_t lanes = hn::Lanes(tag);
  auto even = hn::Zero(tag);
  auto odd = hn::Zero(tag);
  size_t i = 0;
  for (; i + lanes <= size; i += lanes) {
    const auto a = hn::LoadU(tag, left + i);
    const auto b = hn::LoadU(tag, right + i);
    const auto sum =
        kDifferences ? hn::MulAdd(hn::Sub(a, b), hn::Sub(a, b), even) : hn::MulAdd(a, b, even);
    even = odd;
    odd = sum;
  }
  float total = hn::GetLane(hn::SumOfLanes(tag, hn::Add(even, odd)));
  for (; i < size; ++i) {
    total += kDifferences ? (left[i] - right[i]) * (left[i] - right[i]) : left[i] * right[i];
  }
  return total;
}

uint32_t smallest(const float* values, size_t size) {
  const Floats tag;
  const size_t lanes = hn::Lanes(tag);
  const size_t whole = size - size % lanes;
  auto lowest = hn::Set(tag, values[0]);
  for (size_t i = 0; i < whole; i += lanes) lowest = hn::Min(lowest, hn::LoadU(tag, values + i));
  float least = hn::GetLane(hn::MinOfLanes(tag, lowest));
  for (size_t i = whole; i < size; ++i) least = std::min(least, values[i]);

  size_t at = 0;
  while (at < whole &&
         hn::AllFalse(tag, hn::Eq(hn::LoadU(tag, values + at), hn::Set(tag, least)))) {
    at += lanes;
  }
  while (at + 1 < size && values[at] != least) ++at;
  return static_cast<uint32_t>(std::min(at, size - 1));
}

// Keeps four points by two registers of vectors in flight. Past the last point it repeats that one.
void score_panels(const float* panels, const float* offsets, size_t vectors, size_t width,
                  const float* points, size_t stride, size_t rows, float* scores) {
  const Floats tag;
  const size_t lanes = hn::Lanes(tag);
  for (size_t first = 0; first < vectors; first += 2 * lanes) {
    const float* panel = panels + (first - first % kPanelVectors) * width + first % kPanelVectors;
    const auto low = offsets != nullptr ? hn::LoadU(tag, offsets + first) : hn::Zero(tag);
    const auto high = offsets != nullptr ? hn::LoadU(tag, offsets + first + lanes) : hn::Zero(tag);
    for (size_t r0 = 0; r0 < rows; r0 += 4) {
      const size_t r1 = std::min(r0 + 1, rows - 1);
      const size_t r2 = std::min(r0 + 2, rows - 1);
      const size_t r3 = std::min(r0 + 3, rows - 1);
      auto low0 = low, low1 = low, low2 = low, low3 = low;
      auto high0 = high, high1 = high, high2 = high, high3 = high;
      for (size_t i = 0; i < width; ++i) {
        const auto a = hn::LoadU(tag, panel + i * kPanelVectors);
        const auto b = hn::LoadU(tag, panel + i * kPanelVectors + lanes);
        auto point = hn::Set(tag, points[r0 * stride + i]);
        low0 = hn::MulAdd(point, a, low0), high0 = hn::MulAdd(point, b, high0);
        point = hn::Set(tag, points[r1 * stride + i]);
        low1 = hn::MulAdd(point, a, low1), high1 = hn::MulAdd(point, b, high1);
        point = hn::Set(tag, points[r2 * stride + i]);
        low2 = hn::MulAdd(point, a, low2), high2 = hn::MulAdd(point, b, high2);
        point = hn::Set(tag, points[r3 * stride + i]);
        low3 = hn::MulAdd(point, a, low3), high3 = hn::MulAdd(point, b, high3);
      }
      float* out = scores + first;
      hn::StoreU(low0, tag, out + r0 * vectors), hn::StoreU(high0, tag, out + r0 * vectors + lanes);
      hn::StoreU(low1, tag, out + r1 * vectors), hn::StoreU(high1, tag, out + r1 * vectors + lanes);
      hn::StoreU(low2, tag, out + r2 * vectors), hn::StoreU(high2, tag, out + r2 * vectors + lanes);
      hn::StoreU(low3, tag, out + r3 * vectors), hn::StoreU(high3, tag, out + r3 * vectors + lanes);
    }
  }
}

float sum_lookups(const float* table, const uint8_t* codes, size_t subvectors) {
  const Floats tag;
  const hn::RebindToSigned<Floats> index_tag;
  const hn::Rebind<uint8_t, Floats> code_tag;
  const size_t lanes = hn::Lanes(tag);
  const auto starts = hn::ShiftLeft<8>(hn::Iota(index_tag, 0));
  auto sums = hn::Zero(tag);
  size_t s = 0;
  for (; s + lanes <= subvectors; s += lanes) {
    const auto indexes = hn::Add(starts, hn::PromoteTo(index_tag, hn::LoadU(code_tag, codes + s)));
    sums = hn::Add(sums, hn::GatherIndex(tag, table + s * 256, indexes));
  }
  float total = hn::GetLane(hn::SumOfLanes(tag, sums));
  for (; s < subvectors; ++s) total += table[s * 256 + codes[s]];
  return total;
}

// A 16-entry table fits a register, so one shuffle looks up a code of each of 32 rows. The results
// are added in pairs as 16-bit words; the odd rows are summed apart and then taken out of those.
void sum_halves(const uint8_t* tables, const uint8_t* codes, size_t subvectors, size_t stride,
                size_t rows, uint16_t* sums) {
#if HWY_TARGET == HWY_SCALAR
  std::fill_n(sums, rows, 0);
  for (size_t s = 0; s < subvectors; ++s) {
    for (size_t r = 0; r < rows; ++r) {
      const uint8_t code = codes[s * stride + r];
      sums[r] += tables[s * 32 + code % 16] + tables[s * 32 + 16 + code / 16];
    }
  }
#else
  const hn::CappedTag<uint8_t, 32> bytes;
  const hn::Repartition<uint16_t, decltype(bytes)> words;
  const auto low_bits = hn::Set(bytes, 15);
  for (size_t first = 0; first < rows; first += hn::Lanes(bytes)) {
    auto pairs = hn::Zero(words);
    auto odd = hn::Zero(words);
    for (size_t s = 0; s < subvectors; ++s) {
      const auto both = hn::LoadU(bytes, codes + s * stride + first);
      const auto low = hn::BitCast(
          words,
          hn::TableLookupBytes(hn::LoadDup128(bytes, tables + s * 32), hn::And(both, low_bits)));
      const auto high =
          hn::BitCast(words, hn::TableLookupBytes(hn::LoadDup128(bytes, tables + s * 32 + 16),
                                                  hn::ShiftRight<4>(both)));
      pairs = hn::Add(pairs, hn::Add(low, high));
      odd = hn::Add(odd, hn::Add(hn::ShiftRight<8>(low), hn::ShiftRight<8>(high)));
    }
    hn::StoreInterleaved2(hn::Sub(pairs, hn::ShiftLeft<8>(odd)), odd, words, sums + first);
  }
#endif
}

[[maybe_unused]] const Simd kLoops = {accumulate<false>, accumulate<true>, smallest,
                                      score_panels,      sum_lookups,      sum_halves};

}  // namespace
}  // namespace gpuivfpq::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace gpuivfpq {
namespace {

const Simd& widest() {
#if HWY_ARCH_X86 && (HWY_TARGETS & HWY_AVX3)
  if (__builtin_cpu_supports("avx512vl") && __builtin_cpu_supports("avx512dq") &&
      __builtin_cpu_supports("avx512bw")) {
    return N_AVX3::kLoops;
  }
#endif
#if HWY_ARCH_X86 && (HWY_TARGETS & HWY_AVX2)
  if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") &&
      __builtin_cpu_supports("bmi2")) {
    return N_AVX2::kLoops;
  }
#endif
  return HWY_STATIC_DISPATCH(kLoops);
}

}  // namespace

const Simd& simd() {
  static const Simd& chosen = widest();
  return chosen;
}

}  // namespace gpuivfpq
#endif
