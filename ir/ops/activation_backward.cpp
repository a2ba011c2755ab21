// The gradients of the common activation functions.
#include <numbers>

#include "ir/ops/activation.h"
#include "ir/ops/elementwise.h"
#include "ir/ops/families.h"
#include "ir/ops/shapes.h"

namespace tiercel {
namespace {

// `x` is the forward op's input or its result, whichever the op's second argument is.
using Gradient = Expr (*)(const Expr& g, const Expr& x, const Args& a);

OpBody gradient(Gradient formula) {
  return [formula](Builder& b, const Args& a) -> Arg {
    const Arg::List operands = {a.at(0), a.at(1)};
    const DType dtype = result_type(b, operands);
    if (!is_float(dtype)) throw Unsupported("a gradient of integers");
    return elementwise(b, operands, dtype, [&](const Values& v) { return formula(v[0], v[1], a); });
  };
}

Expr gelu_gradient(const Expr& g, const Expr& x, const Args& a) {
  using std::numbers::inv_sqrtpi, std::numbers::sqrt2;
  const std::string& approximate = a["approximate"].text();
  if (approximate == "none") return g * (normal_share(x) + x * (inv_sqrtpi / sqrt2 * exp(x * x * -0.5)));
  if (approximate != "tanh") fail("approximate must be 'none' or 'tanh', but got '{}'", approximate);
  const double scale = sqrt2 * inv_sqrtpi;
  const Expr t = tanh(scale * (x + 0.044715 * (x * x * x)));
  return g * (0.5 * (1 + t) + 0.5 * x * (1 - t * t) * (scale * (1 + 3 * 0.044715 * (x * x))));
}

Arg threshold_backward(Builder& b, const Args& a) {
  const Arg::List operands = {a["self"], a["grad_output"]};
  const DType dtype = result_type(b, operands);
  if (dtype == DType::Bool) fail("it is not defined for bool");
  return elementwise(b, operands, dtype,
                     [&](const Values& v) { return select(v[0] <= scalar_like(a["threshold"], v[0]), 0, v[1]); });
}

Arg leaky_relu_backward(Builder& b, const Args& a) {
  if (a["self_is_result"].flag() && b.holds(a["negative_slope"].number() < 0))
    fail("an in-place leaky_relu with a negative slope has no gradient");
  require_float(a.self());
  const Arg::List operands = {a["self"], a["grad_output"]};
  return elementwise(b, operands, result_type(b, operands), [&](const Values& v) {
    return select(v[0] > 0, v[1], v[1] * scalar_like(a["negative_slope"], v[0]));
  });
}

}  // namespace

void define_activation_backward_ops(OpTable& table) {
  const std::string of_input = "_backward(Tensor grad_output, Tensor self";
  const std::string of_result = "_backward(Tensor grad_output, Tensor output)";
  table.define("threshold" + of_input + ", Scalar threshold)", threshold_backward);
  table.define("leaky_relu" + of_input + ", Scalar negative_slope, bool self_is_result)", leaky_relu_backward);
  table.define("gelu" + of_input + ", *, str approximate='none')", gradient(gelu_gradient));
  table.define("tanh" + of_result,
               gradient([](const Expr& g, const Expr& y, const Args&) { return g * fma(-y, y, 1); }));
  table.define("sigmoid" + of_result,
               gradient([](const Expr& g, const Expr& y, const Args&) { return g * (1 - y) * y; }));
  table.define("silu" + of_input + ")", gradient([](const Expr& g, const Expr& x, const Args&) {
                 const Expr sigmoid = 1 / (1 + exp(-x));
                 return g * sigmoid * (1 + x * (1 - sigmoid));
               }));
  table.define("hardtanh" + of_input + ", Scalar min_val, Scalar max_val)",
               gradient([](const Expr& g, const Expr& x, const Args& a) {
                 return select((x <= scalar_like(a["min_val"], x)) | (x >= scalar_like(a["max_val"], x)), 0, g);
               }));
  table.define("hardsigmoid" + of_input + ")", gradient([](const Expr& g, const Expr& x, const Args&) {
                 return select((x > -3) & (x < 3), g * (1.0F / 6), 0);
               }));
  table.define("hardswish" + of_input + ")", gradient([](const Expr& g, const Expr& x, const Args&) {
                 return select(x <= -3, 0, select(x < 3, g * (x / 3 + 0.5), g));
               }));
}

}  // namespace tiercel
