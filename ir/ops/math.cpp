// Elementwise functions of real numbers.
#include <cfloat>
#include <cmath>
#include <numbers>

#include "ir/ops/elementwise.h"
#include "ir/ops/families.h"
#include "ir/ops/shapes.h"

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

// For the functions that eager does not promote integers for.
OpBody of_floats(const OpBody& body) {
  return [body](Builder& b, const Args& a) {
    const DType dtype = result_type(b, a.all());
    if (!is_float(dtype)) fail("it is not defined for {}", name_of(dtype));
    return body(b, a);
  };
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

Arg round_to_decimals(Builder& b, const Args& a) {
  require_float(a.self());
  const int64_t decimals = a["decimals"].integer();
  const double scale = std::pow(10.0, std::abs(static_cast<double>(decimals)));
  return elementwise(b, {a.at(0)}, a.self().dtype, [&](const Values& v) {
    const auto nearest = [](const Expr& x) { return apply(ScalarOp::Round, {x}); };
    return decimals < 0 ? nearest(v[0] / scale) * scale : nearest(v[0] * scale) / scale;
  });
}

Arg logit(Builder& b, const Args& a) {
  return elementwise(b, {a.at(0)}, float_type(b, a.self().dtype), [&](const Values& v) {
    Expr x = v[0];
    if (!a["eps"].is_none()) {
      const Expr eps = scalar_like(a["eps"], x);
      x = select(eps < 0, x, select(x < eps, eps, select(x > 1 - eps, 1 - eps, x)));
    }
    return log(x / (1 - x));
  });
}

Arg multivariate_lgamma(Builder& b, const Args& a) {
  const int64_t order = a["p"].integer();
  if (order < 1 || a.self().dtype == DType::Bool) fail("p must be at least 1, and the input cannot be bool");
  const DType dtype = float_type(b, a.self().dtype);
  const TensorRef sum =
      b.reduce(Combine::Sum, compute_type(dtype), {a.self().sizes}, {order}, [&](const Index& i, const Index& k) {
        const Expr x = cast(b.load(a.self(), i), dtype);
        return apply(ScalarOp::Lgamma, {x - cast(position(k[0]), x->type) * 0.5});
      });
  const auto p = static_cast<double>(order);
  return b.map(dtype, sum,
               [&](const Index& i) { return b.load(sum, i) + p * (p - 1) / 4 * std::log(std::numbers::pi); });
}

// x * f(y), which is 0 wherever x is, unless y is NaN.
OpBody scaled_logarithm(ScalarOp op) {
  return to_float([op](const Values& v) { return select(eq(v[0], 0) & ~is_nan(v[1]), 0, v[0] * apply(op, {v[1]})); });
}

// The power of two at or below a magnitude, or the least normal number of the dtype if that is more.
Expr exponent_of(const Expr& magnitude, DType dtype) {
  const double least = dtype == DType::Float64 ? DBL_MIN : dtype == DType::Float16 ? 0x1p-14 : FLT_MIN;
  return apply(ScalarOp::Exponent, {select(magnitude > least, minimum(magnitude, highest_of(dtype)), least)});
}

// The neighbour of a magnitude, above or below it. A float16's is computed, since its subnormals are normal in float32.
Expr neighbour(const Expr& size, const Expr& is_above, DType dtype) {
  if (dtype != DType::Float16) {
    const Expr bits = apply(ScalarOp::Reinterpret, {size});
    const int step = dtype == DType::BFloat16 ? 1 << 16 : 1;
    return apply(ScalarOp::Reinterpret, {bits + select(is_above, constant(bits->type, step), -step)});
  }
  const auto gap_at = [&](const Expr& x) { return apply(ScalarOp::Scale, 0x1p-10, exponent_of(x, dtype)); };
  // Below a power of two the numbers are closer together.
  return select(is_above, size + gap_at(size), minimum(size - gap_at(size - gap_at(size)), highest_of(dtype)));
}

Arg next_after(Builder& b, const Args& a) {
  const DType dtype = result_type(b, a.all());
  return elementwise(b, a.all(), dtype, [&](const Values& v) {
    const Expr sign = select(eq(v[0], 0), v[1], v[0]);
    const Expr next = copysign(neighbour(abs(v[0]), (v[1] > v[0]) ^ (sign < 0), dtype), sign);
    return select(is_nan(v[0]) | is_nan(v[1]), NAN, select(eq(v[0], v[1]), v[1], next));
  });
}

// A whole exponent scales in three steps, so that no power overflows where the result does not.
Arg join_exponent(Builder& b, const Args& a) {
  const DType given = a["other"].tensor().dtype;
  if (!is_float(a.self().dtype) || !is_integer(given))
    return invoke(b, "aten.mul.Tensor", {a.at(0), invoke(b, "aten.pow.Scalar", {Literal(2.0), a["other"]})});
  return b.map(a.self().dtype, elementwise_geometry(a.all(), a.self().dtype), [&](const Index& i) {
    const Expr x = cast(value_at(b, a.at(0), i), DType::Float64);
    const Expr power = minimum(maximum(cast(cast(value_at(b, a["other"], i), DType::Int32), x->type), -3000), 3000);
    const Expr third = trunc(power / 3), factor = apply(ScalarOp::Scale, 1, third);
    return x * factor * factor * apply(ScalarOp::Scale, 1, power - third * 2);
  });
}

Arg split_exponent(Builder& b, const Args& a) {
  const TensorRef& x = a.self();
  require_float(x);
  const auto part = [&](DType dtype, bool is_exponent) {
    return b.map(dtype, {x.sizes, preserved_strides(x)}, [&](const Index& i) {
      // This makes a subnormal number normal, and keeps the power that undoes the exponent normal too.
      const Expr value = b.load(x, i), shift = select(abs(value) < 1, constant(value->type, 60), -4);
      const Expr scaled = value * select(abs(value) < 1, constant(value->type, 0x1p60), 0x1p-4);
      const Expr exponent = exponent_of(abs(scaled), value->type) + 1,
                 is_plain = ne(value, 0) & (abs(value) < HUGE_VAL);
      return is_exponent ? select(is_plain, exponent - shift, 0)
                         : select(is_plain, apply(ScalarOp::Scale, scaled, -exponent), value);
    });
  };
  return Arg::List{part(x.dtype, false), part(DType::Int32, true)};
}

void define_special_functions(OpTable& table) {
  using std::numbers::pi;
  table.define_with_inplace("deg2rad(Tensor self)", to_float([](const Values& v) { return v[0] * (pi / 180); }));
  table.define_with_inplace("rad2deg(Tensor self)", to_float([](const Values& v) { return v[0] * (180 / pi); }));
  table.define("angle(Tensor self)", to_float([](const Values& v) {
                 return select(is_nan(v[0]), v[0], select(copysign(1, v[0]) < 0, constant(v[0]->type, pi), 0));
               }));
  table.define_with_inplace("sinc(Tensor self)", to_float([](const Values& v) {
                              return select(eq(v[0], 0), 1, apply(ScalarOp::Sin, {v[0] * pi}) / (v[0] * pi));
                            }));
  table.define("special_entr(Tensor self)", to_float([](const Values& v) {
                 return select(v[0] < 0, -HUGE_VAL, select(eq(v[0], 0), 0, -v[0] * log(v[0])));
               }));
  table.define_with_inplace("xlogy.Tensor(Tensor self, Tensor other)", scaled_logarithm(ScalarOp::Log));
  table.define_with_inplace("xlogy.Scalar_Other(Tensor self, Scalar other)", scaled_logarithm(ScalarOp::Log));
  table.define("xlogy.Scalar_Self(Scalar self, Tensor other)", scaled_logarithm(ScalarOp::Log));
  table.define("special_xlog1py(Tensor self, Tensor other)", scaled_logarithm(ScalarOp::Log1p));
  table.define("logaddexp(Tensor self, Tensor other)",
               of_floats(to_float([](const Values& v) { return log_add_exp(v[0], v[1]); })));
  table.define("logaddexp2(Tensor self, Tensor other)", of_floats(to_float([](const Values& v) {
                 const Expr excess = log1p(apply(ScalarOp::Exp2, {-abs(v[0] - v[1])})) * std::numbers::log2e;
                 return select(eq(v[0], v[1]) & eq(abs(v[0]), HUGE_VAL), v[0], maximum(v[0], v[1]) + excess);
               })));
  table.define_with_inplace("logit(Tensor self, float? eps=None)", logit);
  table.define_with_inplace("mvlgamma(Tensor self, int p)", multivariate_lgamma);
  table.define_with_inplace("round.decimals(Tensor self, *, int decimals)", round_to_decimals);
}

}  // namespace

void define_math_ops(OpTable& table) {
  define_special_functions(table);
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
  unary("frac", of_floats(to_float([](const Values& v) { return v[0] - trunc(v[0]); })));
  table.define_with_inplace("atan2(Tensor self, Tensor other)", to_float(Atan2));
  table.define_with_inplace("hypot(Tensor self, Tensor other)", of_floats(to_float(Hypot)));
  table.define_with_inplace("nextafter(Tensor self, Tensor other)", of_floats(next_after));
  table.define("ldexp.Tensor(Tensor self, Tensor other)", join_exponent);
  table.define("frexp.Tensor(Tensor self)", split_exponent);
  define_binary(table, "copysign", to_float(CopySign));
  table.define_with_inplace("nan_to_num(Tensor self, float? nan=None, float? posinf=None, float? neginf=None)",
                            nan_to_num);
}

}  // namespace tiercel
