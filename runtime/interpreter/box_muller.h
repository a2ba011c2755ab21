// Two normal numbers from two uniform ones. In float32 eager takes its logarithm, sine and cosine from Cephes's
// polynomials, so the order of operations here, and which are fused, decides whether the bits are eager's.
#pragma once

#include <array>
#include <bit>
#include <cmath>
#include <cstdint>
#include <numbers>
#include <utility>

namespace tiercel::box_muller {

constexpr std::array kLogarithm = {7.0376836292e-2F,  -1.1514610310e-1F, 1.1676998740e-1F,
                                   -1.2420140846e-1F, 1.4249322787e-1F,  -1.6668057665e-1F,
                                   2.0000714765e-1F,  -2.4999993993e-1F, 3.3333331174e-1F};
constexpr std::array kEighthOfTurn = {0.78515625F, 2.4187564849853515625e-4F, 3.77489497744594108e-8F};
constexpr std::array kSine = {-1.9515295891e-4F, 8.3321608736e-3F, -1.6666654611e-1F};
constexpr std::array kCosine = {2.443315711809948e-5F, -1.388731625493765e-3F, 4.166664568298827e-2F};

template <size_t kCount>
float polynomial(float x, const std::array<float, kCount>& highest_first) {
  float sum = highest_first[0];
#pragma GCC unroll 16
  for (size_t i = 1; i < kCount; ++i) sum = std::fma(sum, x, highest_first[i]);
  return sum;
}

// Of a positive, normal number.
inline float logarithm(float x) {
  constexpr float kLogTwo = 0.693359375F, kRestOfLogTwo = -2.12194440e-4F;
  // x is (1 + t) * 2^power, with 1 + t from the root of a half up to the root of two.
  const int32_t bits = std::bit_cast<int32_t>(x);
  const int32_t exponent = (bits - std::bit_cast<int32_t>(std::numbers::sqrt2_v<float> / 2)) >> 23;
  const float t = std::bit_cast<float>(bits - exponent * (1 << 23)) - 1, square = t * t;
  const auto power = static_cast<float>(exponent);
  const float tail = std::fma(square, -0.5F, std::fma(polynomial(t, kLogarithm) * t, square, power * kRestOfLogTwo));
  return std::fma(power, kLogTwo, t + tail);
}

inline double logarithm(double x) { return std::log(x); }

// The cosine and the sine of a fraction of a turn.
inline std::pair<float, float> on_circle(float turn) {
  float angle = 2 * std::numbers::pi_v<float> * turn;
  const int32_t quarters = (static_cast<int32_t>(angle * (4 * std::numbers::inv_pi_v<float>)) + 1) >> 1;
  for (const float part : kEighthOfTurn) angle = std::fma(static_cast<float>(2 * quarters), -part, angle);
  const float square = angle * angle;
  const auto sine = std::bit_cast<uint32_t>(std::fma(polynomial(square, kSine) * square, angle, angle));
  const auto cosine =
      std::bit_cast<uint32_t>(std::fma(polynomial(square, kCosine) * square, square, square * -0.5F) + 1);
  // Each quarter of a turn swaps the two, and negates one.
  const uint32_t swap = (sine ^ cosine) & -(quarters & 1);
  const auto sign_after = [](uint32_t count) { return (count & 2) << 30; };
  return {std::bit_cast<float>(cosine ^ swap ^ sign_after(quarters + 1)),
          std::bit_cast<float>(sine ^ swap ^ sign_after(quarters))};
}

inline std::pair<double, double> on_circle(double turn) {
  const double angle = 2 * std::numbers::pi * turn;
  return {std::cos(angle), std::sin(angle)};
}

constexpr int kBlock = 16;

// In place. The first half of a block gives the radii, and the second the angles.
template <typename Real>
[[gnu::always_inline]] inline void transform(Real* block, Real mean, Real deviation) {
#pragma GCC unroll 1  // it would not be vectorised once unrolled
  for (int i = 0; i < kBlock / 2; ++i) {
    const Real radius = std::sqrt(-2 * logarithm(1 - block[i]));
    const auto [cosine, sine] = on_circle(block[i + kBlock / 2]);
    block[i] = std::fma(radius * cosine, deviation, mean);
    block[i + kBlock / 2] = std::fma(radius * sine, deviation, mean);
  }
}

}  // namespace tiercel::box_muller
