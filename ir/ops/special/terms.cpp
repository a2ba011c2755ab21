#include "ir/ops/special/terms.h"

#include <cmath>

#include "ir/scalar/polynomial.h"

namespace tiercel {

Expr sum_of(const series::Series& series, const Expr& x, DType type) {
  std::span<const double> terms = series.terms;
  const double least = type == DType::Float64 ? 0 : std::abs(terms.front()) * (x->type == type ? 1e-8 : 1e-9);
  while (std::abs(terms.back()) < least) terms = terms.first(terms.size() - 1);
  // As powers, each term is one instruction and not two.
  std::vector<long double> powers(terms.size()), before(terms.size() + 1), current(terms.size() + 1);
  current[0] = 1;
  for (size_t n = 0; n < terms.size(); ++n) {
    for (size_t k = 0; k <= n; ++k) powers[k] += terms[n] * current[k];
    for (size_t k = 0; k <= n + 1; ++k) before[k] = (k == 0 ? 0 : current[k - 1] * (n == 0 ? 1 : 2)) - before[k];
    std::swap(before, current);
  }
  const double width = series.high - series.low;
  const Expr t = fma(x, 2 / width, -(series.high + series.low) / width);
  return polynomial(t, std::vector<double>(powers.rbegin(), powers.rend()));
}

OpBody special_function(Halves halves, const Formula& formula) {
  return [=](Builder& b, const Args& a) -> Arg {
    const DType dtype = float_type(b, result_type(b, a.all()));
    if (halves == Halves::Rejected && is_half(dtype)) fail("it is not defined for {}", name_of(dtype));
    return elementwise(b, a.all(), dtype, formula);
  };
}

}  // namespace tiercel
