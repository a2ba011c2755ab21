// The derivatives of log gamma, and Hurwitz's zeta. Each takes a few steps of its recurrence, to where the
// Euler-Maclaurin series is accurate.
#include <array>
#include <cmath>
#include <numbers>

#include "ir/ops/families.h"
#include "ir/ops/special/terms.h"

namespace tiercel {
namespace {

using std::numbers::pi;

constexpr int kSteps = 10;
// Those of even index, from the second on.
constexpr std::array kBernoulli = {1.0 / 6,  -1.0 / 30,     1.0 / 42, -1.0 / 30,
                                   5.0 / 66, -691.0 / 2730, 7.0 / 6,  -3617.0 / 510};
// From here on eager's series multiplies an infinity by a sum that has underflowed.
constexpr double kLeastOverflowingPower = 2.5e13;
constexpr int64_t kHighestOrder = 30;  // its factorial fits in a float32

Expr digamma(const Expr& given) {
  const Expr x = wide(given), positive = select(x < 0, 1 - x, x);
  // The steps add up to a product's derivative over that product, which takes one division.
  const Expr small = minimum(positive, kSteps);
  Expr product = small, derivative = constant(x->type, 1);
  for (int k = 1; k < kSteps; ++k) derivative = fma(derivative, small + k, product), product = product * (small + k);
  const Expr is_small = positive < kSteps, large = select(is_small, positive + kSteps, positive), inverse = 1 / large;
  Expr tail = constant(x->type, 0);
  for (int k = std::ssize(kBernoulli); k > 0; --k) tail = (tail + kBernoulli[k - 1] / (2 * k)) * (inverse * inverse);
  const Expr value = log(large) - inverse * 0.5 - tail - select(is_small, derivative / product, 0);
  const Expr angle = (x - trunc(x)) * pi;
  const Expr reflected = value - pi * apply(ScalarOp::Cos, {angle}) / apply(ScalarOp::Sin, {angle});
  return select(x < 0, select(eq(x, floor(x)), NAN, reflected), value);
}

// With as few terms as eager takes, and in its precision. So at a pole it is huge, and not infinite.
Expr trigamma(const Expr& x) {
  constexpr int kEagersSteps = 6;
  const Expr is_reflected = x < 0.5, sine = apply(ScalarOp::Sin, {select(is_reflected, x, 0.5) * pi});
  Expr sum = select(is_reflected, -(pi * pi) / (sine * sine), 0), place = select(is_reflected, 1 - x, x);
  for (int k = 0; k < kEagersSteps; ++k) sum = sum + 1 / (place * place), place = place + 1;
  const Expr inverse = 1 / place, square = inverse * inverse;
  const Expr tail = fma(fma(square, kBernoulli[2], kBernoulli[1]), square, kBernoulli[0]);
  sum = fma(fma(tail, square, fma(inverse, 0.5, 1)), inverse, sum);
  return select(is_reflected, -sum, sum);
}

using InversePower = std::function<Expr(const Expr& base)>;

Expr zeta_of_positive(const Expr& s, const Expr& q, const InversePower& power) {
  const Expr end = q + kSteps, inverse = 1 / end, last = power(end);
  Expr factor = s * inverse * 0.5, tail = end / (s - 1) + 0.5;
  for (int k = 1; k <= std::ssize(kBernoulli); ++k) {
    tail = fma(factor, kBernoulli[k - 1], tail);
    factor = factor * ((s + (2 * k - 1)) * (s + 2 * k) * (1.0 / ((2 * k + 1) * (2 * k + 2)))) * (inverse * inverse);
  }
  Expr sum = select(eq(last, 0) & (q < HUGE_VAL) & (end > kSteps), 0, last * tail);
  for (int k = kSteps - 1; k >= 0; --k) sum = sum + power(q + k);
  return sum;
}

// For a negative q, the terms with a negative base are the difference of two other zetas.
Expr zeta(const Expr& s, const Expr& q, const InversePower& power) {
  const Expr is_negative = q <= 0, fraction = q - floor(q);
  const Expr above = zeta_of_positive(s, select(is_negative, fraction, q), power);
  const Expr below = zeta_of_positive(s, floor(q) + 1 - q, power) - zeta_of_positive(s, 1 - minimum(q, 0), power);
  const Expr both = select(eq(s * 0.5, floor(s * 0.5)), above + below, above - below);
  const Expr value = select(is_negative, select(eq(q, floor(q)), HUGE_VAL, select(eq(s, floor(s)), both, NAN)), above);
  return select(eq(s, 1), HUGE_VAL, select(s < 1, NAN, value));
}

Expr whole_power(const Expr& x, int64_t exponent) {
  if (exponent == 1) return x;
  const Expr half = whole_power(x * x, exponent / 2);
  return exponent % 2 == 0 ? half : half * x;
}

Arg polygamma(Builder& b, const Args& a) {
  const int64_t order = a["n"].integer();
  if (order < 0) fail("the order cannot be negative");
  const DType dtype = float_type(b, a["self"].tensor().dtype);
  // Eager rounds the factorial to 16 bits too.
  if (order > kHighestOrder || (order > 1 && is_half(dtype))) throw Unsupported("so high an order for its dtype");
  return elementwise(b, {a["self"]}, dtype, [&](const Values& v) {
    if (order < 2) return order == 0 ? digamma(v[0]) : trigamma(v[0]);
    const Expr sum = zeta(constant(DType::Float64, order + 1), wide(v[0]),
                          [&](const Expr& base) { return whole_power(1 / base, order + 1); });
    return sum * (std::tgamma(order + 1) * (order % 2 == 0 ? -1 : 1));
  });
}

Expr hurwitz_zeta(const Values& v) {
  const Expr s = wide(v[0]);
  const Expr value = zeta(s, wide(v[1]), [&](const Expr& base) { return select(eq(base, 1), 1, exp(-s * log(base))); });
  return select(eq(value, 0) & (s > kLeastOverflowingPower), NAN, value);
}

}  // namespace

void define_gamma_ops(OpTable& table) {
  table.define_with_inplace("digamma(Tensor self)",
                            special_function(Halves::Taken, [](const Values& v) { return digamma(v[0]); }));
  table.define("polygamma(int n, Tensor self)", polygamma);
  table.define_inplace("polygamma_(Tensor(a!) self, int n)", polygamma);
  for (const std::string_view form : {"(Tensor self, Tensor other)", ".self_scalar(Scalar self, Tensor other)",
                                      ".other_scalar(Tensor self, Scalar other)"}) {
    table.define(fmt::format("special_zeta{}", form), special_function(Halves::Rejected, hurwitz_zeta));
  }
}

}  // namespace tiercel
