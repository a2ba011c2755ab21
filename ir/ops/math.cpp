// Elementwise functions of real numbers.
#include <cmath>

#include "ir/ops/elementwise.h"
#include "ir/ops/families.h"

namespace tiercel {
namespace {

OpBody to_float(const Formula& formula) {
  return [formula](Builder& b, const Args& a) -> Arg {
    return elementwise(b, a.all(), float_type(b, result_type(b, a.all())), formula);
  };
}

OpBody to_float(ScalarOp op) {
  return to_float([op](const Values& v) { return apply(op, v); });
}

OpBody rounding(ScalarOp op) {
  return [op](Builder& b, const Args& a) -> Arg {
    const DType dtype = a.self().dtype;
    if (dtype == DType::Bool) fail("rounding is not defined for bool");
    return elementwise(b, a.all(), dtype, [&](const Values& v) { return is_float(dtype) ? apply(op, v) : v[0]; });
  };
}

Arg nan_to_num(Builder& b, const Args& a) {
  const DType dtype = a.self().dtype;
  return elementwise(b, {a.at(0)}, dtype, [&](const Values& v) {
    if (!is_float(dtype)) return v[0];
    const auto value = [&](std::string_view name, long double otherwise) {
      return a[name].is_none() ? constant(dtype, otherwise) : scalar_like(a[name], v[0]);
    };
    const Expr finite = select(eq(v[0], HUGE_VAL), value("posinf", highest_of(dtype)),
                               select(eq(v[0], -HUGE_VAL), value("neginf", lowest_of(dtype)), v[0]));
    return select(is_nan(v[0]), value("nan", 0), finite);
  });
}

}  // namespace

void define_math_ops(OpTable& table) {
  const auto unary = [&](std::string_view name, const OpBody& body) {
    table.define_with_inplace(fmt::format("{}(Tensor self)", name), body);
  };
  using enum ScalarOp;
  for (const ScalarOp op : {Sqrt, Exp, Exp2, Expm1, Log,  Log2, Log10, Log1p, Erf,   Erfc,  Lgamma, Sin,
                            Cos,  Tan, Asin, Acos,  Atan, Sinh, Cosh,  Tanh,  Asinh, Acosh, Atanh}) {
    unary(name_of(op), to_float(op));
  }
  for (const ScalarOp op : {Floor, Ceil, Round, Trunc}) unary(name_of(op), rounding(op));
  unary("reciprocal", to_float([](const Values& v) { return 1 / v[0]; }));
  unary("rsqrt", to_float([](const Values& v) { return 1 / sqrt(v[0]); }));
  unary("sigmoid", to_float([](const Values& v) { return 1 / (1 + exp(-v[0])); }));
  unary("frac", to_float([](const Values& v) { return v[0] - trunc(v[0]); }));
  for (const ScalarOp op : {Atan2, Hypot}) {
    table.define_with_inplace(fmt::format("{}(Tensor self, Tensor other)", name_of(op)), to_float(op));
  }
  define_binary(table, "copysign", to_float(CopySign));
  table.define_with_inplace("nan_to_num(Tensor self, float? nan=None, float? posinf=None, float? neginf=None)",
                            nan_to_num);
}

}  // namespace tiercel
