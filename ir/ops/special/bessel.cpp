// Bessel functions of orders 0 and 1. Each has one series near 0, and another in the inverse of its argument.
#include <cmath>
#include <numbers>

#include "ir/ops/families.h"
#include "ir/ops/special/terms.h"

namespace tiercel {
namespace {

using std::numbers::pi;
using namespace series;

// I(x) / e^|x|, in float64.
Expr scaled_i(int order, const Expr& given) {
  const Expr x = abs(wide(given)), inverse = 1 / x;
  const Expr near = order == 0 ? sum_of(kNearI0, x, given->type) : sum_of(kNearI1, x, given->type) * x;
  const Expr size =
      select(x <= kNearI0.high, near, sum_of(order == 0 ? kFarI0 : kFarI1, inverse, given->type) * sqrt(inverse));
  return order == 0 ? size : select(given < 0, -size, size);
}

// As in eager, it overflows where the exponential does.
Expr modified_i(int order, const Expr& x) { return wide(exp(abs(x))) * scaled_i(order, x); }

Expr modified_k(int order, const Expr& given, bool is_scaled) {
  const Expr x = wide(given), inverse = 1 / x;
  const Expr logarithmic = log(x * 0.5) * scaled_i(order, given) * exp(minimum(x, 2));
  const Expr near = order == 0 ? sum_of(kNearK0, x * x, given->type) - logarithmic
                               : sum_of(kNearK1, x * x, given->type) / x + logarithmic;
  const Expr far = sum_of(order == 0 ? kFarK0 : kFarK1, inverse, given->type) * sqrt(inverse);
  const Expr value = is_scaled ? select(x <= 2, near * exp(minimum(x, 2)), far) : select(x <= 2, near, far * exp(-x));
  return select(eq(x, 0), HUGE_VAL, value);
}

Expr near_j(int order, const Expr& x, DType type) {
  return order == 0 ? sum_of(kNearJ0, x * x, type) : sum_of(kNearJ1, x * x, type) * x;
}

// J is the cosine of a wave that dies away, and Y is its sine.
Expr wave(int order, const Expr& x, ScalarOp part, DType type) {
  const Expr inverse = 1 / x, square = inverse * inverse;
  const Expr angle = fma(sum_of(order == 0 ? kPhase0 : kPhase1, square, type), inverse, x - (2 * order + 1) * pi / 4);
  return sum_of(order == 0 ? kModulus0 : kModulus1, square, type) * sqrt(inverse) * apply(part, {angle});
}

Expr first_kind(int order, const Expr& given) {
  const Expr x = abs(wide(given));
  // The wave gets no tiny argument, whose angle would be so huge that it left the vector code.
  const Expr far = wave(order, maximum(x, 8), ScalarOp::Cos, given->type);
  const Expr value = select(x <= 8, near_j(order, x, given->type), far);
  return order == 0 ? value : select(copysign(1, given) < 0, -value, value);
}

Expr second_kind(int order, const Expr& given) {
  const Expr x = wide(given), logarithmic = log(x) * near_j(order, x, given->type);
  const Expr near = order == 0 ? fma(logarithmic, 2 / pi, sum_of(kNearY0, x * x, given->type))
                               : fma(logarithmic - 1 / x, 2 / pi, sum_of(kNearY1, x * x, given->type) * x);
  return select(eq(x, 0), -HUGE_VAL, select(x <= 8, near, wave(order, maximum(x, 8), ScalarOp::Sin, given->type)));
}

Expr spherical_j0(const Values& v) {
  return select(eq(v[0], 0), 1, select(eq(abs(v[0]), HUGE_VAL), 0, apply(ScalarOp::Sin, {v[0]}) / v[0]));
}

}  // namespace

void define_bessel_ops(OpTable& table) {
  for (const int order : {0, 1}) {
    const auto body = [order](Halves halves, Expr (*function)(int, const Expr&)) {
      return special_function(halves, [=](const Values& v) { return function(order, v[0]); });
    };
    const auto define = [&](const std::string& signature, Halves halves, Expr (*function)(int, const Expr&)) {
      table.define("special_" + fmt::format(fmt::runtime(signature), order), body(halves, function));
    };
    using enum Halves;
    if (order == 0) table.define_with_inplace("i0(Tensor self)", body(Taken, modified_i));
    if (order == 1) define("i{}(Tensor self)", Taken, modified_i);
    define("i{}e(Tensor self)", Taken, scaled_i);
    define("modified_bessel_i{}(Tensor self)", Rejected, modified_i);
    define("modified_bessel_k{}(Tensor self)", Rejected, [](int n, const Expr& x) { return modified_k(n, x, false); });
    define("scaled_modified_bessel_k{}(Tensor x)", Rejected,
           [](int n, const Expr& x) { return modified_k(n, x, true); });
    define("bessel_j{}(Tensor self)", Rejected, first_kind);
    define("bessel_y{}(Tensor self)", Rejected, second_kind);
  }
  table.define("special_spherical_bessel_j0(Tensor x)", special_function(Halves::Rejected, spherical_j0));
}

}  // namespace tiercel
