// Activation functions.
#include "ir/ops/activation.h"

#include <cmath>
#include <numbers>

#include "ir/ops/elementwise.h"
#include "ir/ops/families.h"
#include "ir/ops/shapes.h"
#include "ir/ops/special/series.h"

namespace tiercel {
namespace {

using Activation = Expr (*)(const Expr& x, const Args& a);

OpBody on_numbers(Activation activation) {
  return [activation](Builder& b, const Args& a) -> Arg {
    if (a.self().dtype == DType::Bool) fail("it is not defined for bool");
    return elementwise(b, {a.at(0)}, a.self().dtype, [&](const Values& v) { return activation(v[0], a); });
  };
}

OpBody on_floats(Activation activation) {
  return [body = on_numbers(activation)](Builder& b, const Args& a) {
    require_float(a.self());
    return body(b, a);
  };
}

// To about a unit of a float32, for a power that is far from either end of the range.
Expr moderate_exp2(const Expr& power) {
  constexpr int kDegree = 6;
  const auto term = [](int n) { return std::pow(std::numbers::ln2, n) / std::tgamma(n + 1); };
  // Beside a large number the power is rounded, and its lowest bits are then a float's exponent.
  constexpr double kLarge = 0x1p23 + 0x1p22 + 127;
  const Expr biased = power + kLarge, whole = biased - kLarge;
  Expr sum = constant(power->type, term(kDegree));
  for (int n = kDegree - 1; n >= 0; --n) sum = fma(sum, power - whole, term(n));
  const Expr bits = apply(ScalarOp::ShiftLeft, apply(ScalarOp::Reinterpret, {biased}), 23);
  return sum * apply(ScalarOp::Reinterpret, {bits});
}

Expr gelu(const Expr& x, const Args& a) {
  const std::string& approximate = a["approximate"].text();
  if (approximate == "none") return x * normal_share(x);
  if (approximate != "tanh") fail("approximate must be 'none' or 'tanh', but got '{}'", approximate);
  const double scale = std::numbers::sqrt2 * std::numbers::inv_sqrtpi;
  return 0.5 * x * (1 + tanh(scale * (x + 0.044715 * (x * x * x))));
}

Expr elu(const Expr& x, const Args& a) {
  const Expr scale = scalar_like(a["scale"], x);
  return select(x < 0, expm1(x * scalar_like(a["input_scale"], x)) * (scalar_like(a["alpha"], x) * scale), x * scale);
}

Expr softplus(const Expr& x, const Args& a) {
  const Expr beta = scalar_like(a["beta"], x);
  return select(x * beta > scalar_like(a["threshold"], x), x, log1p(exp(x * beta)) / beta);
}

Expr hardtanh(const Expr& x, const Args& a) {
  if (a.self().dtype == DType::UInt8) throw Unsupported("hardtanh of uint8");
  return minimum(scalar_like(a["max_val"], x), maximum(scalar_like(a["min_val"], x), x));
}

Expr relu6_of_shifted(const Expr& x) { return minimum(6, maximum(0, x + 3)); }

Arg celu(Builder& b, const Args& a) {
  const Expr alpha = cast(a["alpha"].number(), DType::Float64);
  if (b.holds(eq(alpha, 0))) fail("ZeroDivisionError: alpha cannot be 0");
  return invoke(b, "aten.elu.default", {a.at(0), alpha, Sym(1), 1 / alpha});
}

Arg softshrink(Builder& b, const Args& a) {
  const Expr limit = cast(a["lambd"].number(), DType::Float64);
  if (!b.holds((limit >= 0) & (limit <= highest_of(a.self().dtype))))
    fail("lambd must be from 0 to the dtype's greatest value");
  return on_floats([](const Expr& x, const Args& given) {
    const Expr lambda = cast(given["lambd"].number(), given.self().dtype);
    return select(x > lambda, x - lambda, select(x < -lambda, x + lambda, x * 0));
  })(b, a);
}

Arg glu(Builder& b, const Args& a) {
  const TensorRef& x = a.self();
  require_float(x);
  const int dim = wrap_dim(a["dim"], x.rank());
  if (x.rank() == 0 || x.sizes[dim] % 2 != 0) fail("dimension {} of sizes {} cannot be halved", dim, describe(x.sizes));
  const Sym half = x.sizes[dim] / 2;
  return elementwise(b, {narrow(b, x, dim, 0, half), narrow(b, x, dim, half, half)}, x.dtype,
                     [](const Values& v) { return v[0] * (1 / (1 + exp(-v[1]))); });
}

}  // namespace

// Beside 1, a float32 has no use for erf's digits near zero, so it takes a shorter way.
Expr normal_share(const Expr& x) {
  if (x->type != DType::Float32) return 0.5 * (1 + erf(x * (1 / std::numbers::sqrt2)));
  constexpr double kEnd = 5.5;
  const Expr distance = minimum(abs(x), kEnd);
  // Two terms at a time, which halves the wait.
  Expr slope;
  for (size_t n = 0; n < series::kNormalTail.size(); n += 2) {
    const Expr pair = fma(distance, series::kNormalTail[n], series::kNormalTail[n + 1]);
    slope = slope ? fma(slope, distance * distance, pair) : pair;
  }
  const Expr tail = moderate_exp2(fma(slope, distance, -1));
  return select(x < 0, select(x < -kEnd, 0, tail), 1 - tail);
}

void define_activation_ops(OpTable& table) {
  table.define_with_inplace("celu(Tensor self, Scalar alpha=1.0)", celu);
  table.define("softshrink(Tensor self, Scalar lambd=0.5)", softshrink);
  table.define("hardshrink(Tensor self, Scalar lambd=0.5)", on_floats([](const Expr& x, const Args& a) {
                 return select(abs(x) <= cast(a["lambd"].number(), a.self().dtype), 0, x);
               }));
  table.define("glu(Tensor self, int dim=-1)", glu);
  table.define("log_sigmoid(Tensor self)", [](Builder& b, const Args& a) -> Arg {
    require_float(a.self());
    return b.map(a.self().dtype, {a.self().sizes}, [&](const Index& i) { return log_sigmoid(b.load(a.self(), i)); });
  });
  // On the CPU, its second result is for the backward op.
  table.define("log_sigmoid_forward(Tensor self)", [](Builder& b, const Args& a) -> Arg {
    const TensorRef& x = a.self();
    b.require_libraries();
    return Arg::List{invoke(b, "aten.log_sigmoid.default", a.all()),
                     b.map(x.dtype, {x.sizes}, [&](const Index& i) { return exp(-abs(b.load(x, i))); })};
  });
  table.define("_prelu_kernel(Tensor self, Tensor weight)", [](Builder& b, const Args& a) -> Arg {
    require_float(a.self());
    require_same_dtype(a.self(), a.at(1).tensor());
    return elementwise(b, a.all(), a.self().dtype, [](const Values& v) { return select(v[0] > 0, v[0], v[0] * v[1]); });
  });
  table.define_with_inplace("relu(Tensor self)", on_numbers([](const Expr& x, const Args&) { return maximum(0, x); }));
  table.define_with_inplace("hardtanh(Tensor self, Scalar min_val=-1, Scalar max_val=1)", on_numbers(hardtanh));
  table.define_with_inplace("threshold(Tensor self, Scalar threshold, Scalar value)",
                            on_numbers([](const Expr& x, const Args& a) {
                              return select(x <= scalar_like(a["threshold"], x), scalar_like(a["value"], x), x);
                            }));
  table.define_with_inplace("leaky_relu(Tensor self, Scalar negative_slope=0.01)",
                            on_floats([](const Expr& x, const Args& a) {
                              return select(x > 0, x, x * scalar_like(a["negative_slope"], x));
                            }));
  table.define_with_inplace("gelu(Tensor self, *, str approximate='none')", on_floats(gelu));
  table.define_with_inplace("elu(Tensor self, Scalar alpha=1, Scalar scale=1, Scalar input_scale=1)", on_floats(elu));
  table.define("softplus(Tensor self, Scalar beta=1, Scalar threshold=20)", on_floats(softplus));
  table.define_with_inplace("silu(Tensor self)",
                            on_floats([](const Expr& x, const Args&) { return x / (1 + exp(-x)); }));
  table.define_with_inplace("mish(Tensor self)",
                            on_floats([](const Expr& x, const Args&) { return x * tanh(log1p(exp(x))); }));
  table.define_with_inplace("hardsigmoid(Tensor self)",
                            on_floats([](const Expr& x, const Args&) { return relu6_of_shifted(x) / 6; }));
  table.define_with_inplace("hardswish(Tensor self)",
                            on_floats([](const Expr& x, const Args&) { return x * relu6_of_shifted(x) / 6; }));
}

}  // namespace tiercel
