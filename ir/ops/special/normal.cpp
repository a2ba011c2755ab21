// The tails of the normal distribution, and its inverse.
#include <cmath>
#include <numbers>

#include "ir/ops/families.h"
#include "ir/ops/special/terms.h"

namespace tiercel {
namespace {

using std::numbers::sqrt2;

// erfinv(y) / y, from w = -log(1 - y * y). Only a tail that is thinner than 1 - y can be needs the farthest series.
Expr inverse_ratio(const Expr& w, DType type, bool goes_farthest) {
  const Expr root = sqrt(w);
  const Expr ratio = select(w < series::kErfinvNear.high, sum_of(series::kErfinvNear, w, type),
                            sum_of(series::kErfinvFar, root, type));
  if (!goes_farthest) return select(eq(w, HUGE_VAL), w, ratio);
  const Expr farthest = select(eq(w, HUGE_VAL), w, sum_of(series::kErfinvFarthest, log(w), type) * root);
  return select(root < series::kErfinvFar.high, ratio, farthest);
}

Expr inverse_erf(const Values& v) {
  const Expr& y = v[0];
  return y * inverse_ratio(-log(fma(-y, y, 1)), y->type, y->type == DType::Float64);
}

Expr inverse_normal(const Values& v) {
  const Expr p = wide(v[0]);
  return (p * 2 - 1) * sqrt2 * inverse_ratio(-log(p * 4 * (1 - p)), v[0]->type, true);
}

// e^(x * x) * erfc(x), for x that is not negative.
Expr scaled_tail(const Expr& x, DType type) {
  const Expr t = 4 / (x + 4);
  return sum_of(series::kErfcx, t, type) * t;
}

Expr scaled_erfc(const Values& v) {
  const Expr x = wide(v[0]), tail = scaled_tail(abs(x), v[0]->type);
  return select(x < 0, exp(x * x) * 2 - tail, tail);
}

Expr log_of_normal(const Values& v) {
  const Expr x = wide(v[0]), exponent = x * x * -0.5, half = scaled_tail(abs(x) / sqrt2, v[0]->type) * 0.5;
  return select(x < 0, log(half) + exponent, log1p(-(half * exp(exponent))));
}

}  // namespace

void define_normal_distribution_ops(OpTable& table) {
  table.define_with_inplace("erfinv(Tensor self)", special_function(Halves::Taken, inverse_erf));
  table.define("special_ndtri(Tensor self)", special_function(Halves::Rejected, inverse_normal));
  table.define("special_erfcx(Tensor self)", special_function(Halves::Rejected, scaled_erfc));
  table.define("special_log_ndtr(Tensor self)", special_function(Halves::Rejected, log_of_normal));
}

}  // namespace tiercel
