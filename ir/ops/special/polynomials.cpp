// Orthogonal polynomials. Every element takes each step of the recurrence, and keeps the one of its own degree.
#include <cmath>
#include <utility>

#include "ir/builder/state.h"
#include "ir/ops/families.h"
#include "ir/ops/shapes.h"
#include "ir/ops/special/terms.h"

namespace tiercel {
namespace {

// Past this, eager's closed forms and its early exits are the faster.
constexpr int64_t kHighestDegree = 32;

struct Family {
  std::string name;
  std::function<Expr(const Expr& x)> first;
  // The polynomial of degree k + 1, from the two before it.
  std::function<Expr(const Expr& x, int k, const Expr& last, const Expr& before)> next;
};

// A degree is truncated, and one that is not finite counts as negative.
Expr degree_of(const Expr& n) { return select(abs(n) < 0x1p63, trunc(n), -1); }

// Degrees that are data share a variant as far as the next power of two.
int64_t steps_for(Builder& b, const Arg& degrees, DType dtype) {
  const auto degree = [&](const Index& i) {
    return minimum(maximum(degree_of(cast(value_at(b, degrees, i), dtype)), 0), kHighestDegree + 1);
  };
  if (!degrees.is_tensor()) return static_cast<int64_t>(b.pin(wide(degree({}))));
  if (degrees.tensor().empty()) return 0;
  const TensorRef highest = b.reduce(Combine::Max, DType::Int32, {}, degrees.tensor().sizes,
                                     [&](const Index&, const Index& i) { return degree(i); });
  return int64_t{1} << doublings_to(max(b.state().read(highest).sym(), 4));
}

OpBody polynomial(const Family& family) {
  return [family](Builder& b, const Args& a) {
    const int64_t steps = steps_for(b, a["n"], float_type(b, result_type(b, a.all())));
    if (steps > kHighestDegree) throw Unsupported(fmt::format("a degree above {}", kHighestDegree));
    return special_function(Halves::Rejected, [&](const Values& v) {
      const Expr degree = degree_of(v[1]);
      Expr before = constant(v[0]->type, 1), last = family.first(v[0]), value = select(degree < 0, 0, before);
      for (int k = 1; k <= steps; ++k) {
        value = select(eq(degree, k), last, value);
        before = std::exchange(last, family.next(v[0], k, last, before));
      }
      return value;
    })(b, a);
  };
}

std::vector<Family> families() {
  std::vector<Family> all = {
      Family{"hermite_polynomial_h", [](const Expr& x) { return x + x; },
             [](const Expr& x, int k, const Expr& p, const Expr& q) { return (x + x) * p - 2 * k * q; }},
      Family{"hermite_polynomial_he", [](const Expr& x) { return x; },
             [](const Expr& x, int k, const Expr& p, const Expr& q) { return x * p - k * q; }},
      Family{
          "laguerre_polynomial_l", [](const Expr& x) { return 1 - x; },
          [](const Expr& x, int k, const Expr& p, const Expr& q) { return ((1 - x + 2 * k) * p - k * q) / (k + 1); }},
      Family{
          "legendre_polynomial_p", [](const Expr& x) { return x; },
          [](const Expr& x, int k, const Expr& p, const Expr& q) { return ((2 * k + 1) * x * p - k * q) / (k + 1); }}};
  for (const bool is_shifted : {false, true}) {
    const auto argument = [is_shifted](const Expr& x) { return is_shifted ? x + x - 1 : x; };
    for (const char kind : {'t', 'u', 'v', 'w'}) {
      all.push_back({fmt::format("{}chebyshev_polynomial_{}", is_shifted ? "shifted_" : "", kind),
                     [=](const Expr& x) {
                       const Expr twice = argument(x) * 2;
                       return kind == 't' ? argument(x) : kind == 'u' ? twice : twice + (kind == 'v' ? -1 : 1);
                     },
                     [=](const Expr& x, int, const Expr& p, const Expr& q) { return argument(x) * 2 * p - q; }});
    }
  }
  return all;
}

}  // namespace

void define_polynomial_ops(OpTable& table) {
  for (const Family& family : families()) {
    for (const std::string_view form :
         {"(Tensor x, Tensor n)", ".x_scalar(Scalar x, Tensor n)", ".n_scalar(Tensor x, Scalar n)"}) {
      table.define(fmt::format("special_{}{}", family.name, form), polynomial(family));
    }
  }
}

}  // namespace tiercel
