#include "ir/ops/complex/numbers.h"

#include <cmath>

namespace tiercel {
namespace {

Expr is_finite(const Expr& x) { return abs(x) < HUGE_VAL; }

// The rounding errors of the squares may be all that is left.
Expr squares_less_one(const Expr& larger, const Expr& smaller) {
  const Expr first = larger * larger;
  const Expr second = smaller * smaller;
  return first - 1 + second + (fma(larger, larger, -first) + fma(smaller, smaller, -second));
}

}  // namespace

Complex operator+(const Complex& z, const Complex& w) { return {z.real + w.real, z.imag + w.imag}; }

Complex operator*(const Complex& z, const Complex& w) {
  return {z.real * w.real - z.imag * w.imag, z.real * w.imag + z.imag * w.real};
}

// Smith's method, which squares nothing.
Complex operator/(const Complex& z, const Complex& w) {
  const Expr is_flat = abs(w.real) >= abs(w.imag);
  const Expr larger = select(is_flat, w.real, w.imag);
  const Expr smaller = select(is_flat, w.imag, w.real);
  const Expr ratio = smaller / larger;
  const Expr scale = 1 / fma(smaller, ratio, larger);
  const Expr real = select(is_flat, fma(z.imag, ratio, z.real), fma(z.real, ratio, z.imag)) * scale;
  const Expr imag = select(is_flat, fma(-z.real, ratio, z.imag), fma(z.imag, ratio, -z.real)) * scale;
  const Expr is_zero = eq(w.real, 0) & eq(w.imag, 0);
  return {select(is_zero, z.real * HUGE_VAL, real), select(is_zero, z.imag * HUGE_VAL, imag)};
}

Complex reciprocal(const Complex& z) { return Complex{constant(z.real->type, 1), constant(z.real->type, 0)} / z; }

Expr abs(const Complex& z) { return apply(ScalarOp::Hypot, z.real, z.imag); }
Expr angle(const Complex& z) { return apply(ScalarOp::Atan2, z.imag, z.real); }

Complex exp(const Complex& z) {
  // A part may be finite though e^x is not, so a large power is taken in four factors.
  const Expr is_large = z.real > std::floor(std::log(highest_of(z.real->type)));
  const Expr power = exp(select(is_large, z.real * 0.25, z.real));
  const Expr rest = select(is_large, power, 1);
  const auto scaled = [&](ScalarOp wave) { return apply(wave, {z.imag}) * power * rest * rest * rest; };
  const Expr has_no_angle = ~is_finite(z.imag) & eq(abs(z.real), HUGE_VAL);
  return {
      select(has_no_angle, power, scaled(ScalarOp::Cos)),
      select(eq(z.imag, 0), z.imag, select(has_no_angle & (z.real < 0), copysign(0, z.imag), scaled(ScalarOp::Sin)))};
}

Complex log(const Complex& z) {
  const Expr larger = maximum(abs(z.real), abs(z.imag));
  const Expr smaller = minimum(abs(z.real), abs(z.imag));
  const Expr ratio = select(eq(smaller, 0), 0, smaller / larger);
  // Near the unit circle, the two logarithms would cancel.
  const Expr is_near_one = (larger > 0.7) & (larger < 2);
  const Expr excess = select(is_near_one, squares_less_one(larger, smaller), ratio * ratio);
  const Expr real = fma(log1p(excess), 0.5, select(is_near_one, 0, log(larger)));
  return {select(eq(abs(z.real), HUGE_VAL) | eq(abs(z.imag), HUGE_VAL), HUGE_VAL, real), angle(z)};
}

Complex sqrt(const Complex& z) {
  // At either end of the range, the sum below would overflow or lose its bits.
  constexpr double kFar = 0x1p100, kStep = 0x1p30;
  const Expr size = maximum(abs(z.real), abs(z.imag));
  const Expr unit = constant(size->type, 1);
  const Expr shrink = select(size > kFar, unit / kStep, select(size < 1 / kFar, unit * kStep, unit));
  const Complex scaled{z.real * shrink * shrink, z.imag * shrink * shrink};
  const Expr major = sqrt((abs(scaled.real) + abs(scaled)) * 0.5) / shrink;
  const Expr minor = select(eq(major, 0), 0, abs(z.imag) / (major * 2));
  const Expr is_left = z.real < 0;
  const Expr is_infinite = eq(abs(z.imag), HUGE_VAL);
  return {select(is_infinite, HUGE_VAL, select(is_left, minor, major)),
          select(is_infinite, z.imag, copysign(select(is_left, major, minor), z.imag))};
}

}  // namespace tiercel
