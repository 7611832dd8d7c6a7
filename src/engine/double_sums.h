// Sums over two vectors of one length. They are taken in double precision and in one fixed order,
// so that a pair of vectors gives the same result on every host.
#pragma once

#include <array>
#include <cstddef>
#include <span>

namespace gpuivfpq::in_double {

template <class Term>
double sum(std::span<const float> left, std::span<const float> right, Term term) {
  constexpr size_t kPartialSums = 8;  // the compiler can vectorize independent sums
  std::array<double, kPartialSums> sums{};
  size_t i = 0;
  for (; i + kPartialSums <= left.size(); i += kPartialSums) {
    for (size_t part = 0; part < kPartialSums; ++part)
      sums[part] += term(left[i + part], right[i + part]);
  }
  double total = 0;
  for (; i < left.size(); ++i) total += term(left[i], right[i]);
  for (const double partial : sums) total += partial;
  return total;
}

inline double dot(std::span<const float> left, std::span<const float> right) {
  return sum(left, right, [](double a, double b) { return a * b; });
}

inline double squared_distance(std::span<const float> left, std::span<const float> right) {
  return sum(left, right, [](double a, double b) { return (a - b) * (a - b); });
}

}  // namespace gpuivfpq::in_double
