// Activation functions.
#include <numbers>

#include "ir/ops/elementwise.h"
#include "ir/ops/families.h"
#include "ir/ops/shapes.h"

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

Expr gelu(const Expr& x, const Args& a) {
  const std::string& approximate = a["approximate"].text();
  if (approximate == "none") return x * 0.5 * (1 + erf(x * (1 / std::numbers::sqrt2)));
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

}  // namespace

void define_activation_ops(OpTable& table) {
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
