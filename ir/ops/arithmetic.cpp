// Elementwise arithmetic.
#include <cmath>

#include "ir/ops/elementwise.h"
#include "ir/ops/families.h"
#include "ir/ops/shapes.h"

namespace tiercel {
namespace {

void reject_bool(const Arg& operand, std::string_view what) {
  if (operand.is_tensor() ? operand.tensor().dtype == DType::Bool : operand.is_bool()) {
    fail("{} is not defined for bool; use a logical op", what);
  }
}

Arg add_scaled(Builder& b, const Arg& x, const Arg& y, const Arg& alpha, bool subtract) {
  const DType dtype = result_type(b, {x, y});
  if (subtract) {
    reject_bool(x, "subtraction");
    reject_bool(y, "subtraction");
  }
  if (alpha.is_real() && !is_float(dtype)) fail("alpha must not be a float for integer tensors");
  if (alpha.is_bool() && dtype != DType::Bool) fail("a bool alpha needs a bool result");
  const Expr scale = checked_scalar(b, alpha, dtype);
  return elementwise(b, {x, y}, dtype, [&](const Values& v) { return fma(v[1], subtract ? -scale : scale, v[0]); });
}

// For 16-bit floats, eager keeps a one-element second operand in float32.
Arg scale_by(Builder& b, const Args& a, DType dtype, const std::function<Expr(const Expr&, const Expr&)>& formula) {
  const Arg& other = a.at(1);
  const bool precise = is_half(dtype) && (!other.is_tensor() || other.tensor().numel() == 1);
  return b.map(dtype, elementwise_geometry({a.at(0), other}, dtype), [&](const Index& i) {
    return formula(cast(value_at(b, a.at(0), i), dtype), cast(value_at(b, other, i), precise ? DType::Float32 : dtype));
  });
}

Arg multiply(Builder& b, const Args& a) {
  return scale_by(b, a, result_type(b, {a.at(0), a.at(1)}), [](const Expr& x, const Expr& y) { return x * y; });
}

// The dtype of a division that stays in its operands' type. An integer one checks its divisor.
DType checked_division(Builder& b, const Args& a) {
  const DType dtype = result_type(b, {a.at(0), a.at(1)});
  if (dtype == DType::Bool) fail("division is not defined for bool");
  if (is_float(dtype) || elementwise_geometry({a.at(0), a.at(1)}, dtype).empty()) return dtype;
  const auto divisor = [&](const Index& i) { return cast(value_at(b, a.at(1), i), dtype); };
  b.check(a.at(1).is_tensor() ? a.at(1).tensor().sizes : Sizes{}, [&](const Index& i) { return eq(divisor(i), 0); },
          divisor, {ErrorKind::Runtime, "ZeroDivisionError: an integer divisor is zero"});
  return dtype;
}

Arg floor_divide(Builder& b, const Args& a) { return scale_by(b, a, checked_division(b, a), floored_quotient); }

Arg divide(Builder& b, const Args& a) {
  const Arg& mode = a["rounding_mode"];
  if (mode.is_none()) {
    return scale_by(b, a, float_type(b, result_type(b, {a.at(0), a.at(1)})),
                    [](const Expr& x, const Expr& y) { return x / y; });
  }
  if (mode.text() == "floor") return floor_divide(b, a);
  if (mode.text() != "trunc") fail("rounding_mode must be None, 'trunc' or 'floor', but got '{}'", mode.text());
  const DType dtype = checked_division(b, a);
  const bool rounds_first = a.at(1).is_tensor() && a.at(1).tensor().numel() != 1;
  return scale_by(b, a, dtype, [&](const Expr& x, const Expr& y) {
    return is_float(dtype) ? trunc(rounds_first ? cast(x / y, dtype) : x / y) : x / y;
  });
}

Arg remainder(Builder& b, const Args& a) {
  return elementwise(b, {a.at(0), a.at(1)}, checked_division(b, a), [](const Values& v) {
    const Expr rest = v[0] % v[1];
    return select(rounded_up(rest, v[1]), rest + v[1], rest);
  });
}

Arg power(Builder& b, const Args& a) {
  return elementwise(b, {a.at(0), a.at(1)}, result_type(b, {a.at(0), a.at(1)}),
                     [](const Values& v) { return pow(v[0], v[1]); });
}

// The exponents that eager computes without calling pow, which differs at -0 and -inf and in its rounding.
Arg power_of_number(Builder& b, const Args& a) {
  const DType dtype = result_type(b, {a.at(0), a.at(1)});
  const Expr exponent = cast(a.at(1).number(), DType::Float64);
  if (!is_float(dtype) && b.holds(exponent < 0)) fail("integers to negative integer powers are not allowed");
  if (!is_float(dtype) || dtype == DType::Float16) checked_scalar(b, a.at(1), dtype);
  return elementwise(b, {a.at(0)}, dtype, [&](const Values& v) {
    const Expr& x = v[0];
    const auto is = [&](double value) { return b.holds(eq(exponent, value)); };
    const auto rounded = [&](const Expr& y) { return dtype == DType::BFloat16 ? cast(y, dtype) : y; };
    if (is(0)) return constant(x->type, 1);
    if (is(1)) return x;
    if (dtype != DType::Float16) {
      if (is(2)) return x * x;
      if (is(3)) return rounded(x * x) * x;
      if (is(0.5)) return sqrt(x);
      if (is(-0.5)) return 1 / sqrt(x);
      if (is(-1)) return 1 / x;
      if (is(-2)) return 1 / rounded(x * x);
    }
    return pow(x, cast(a.at(1).number(), dtype));
  });
}

Arg add_product(Builder& b, const Args& a, ScalarOp op) {
  const Arg::List operands = {a.at(0), a.at(1), a.at(2)};
  const DType dtype = result_type(b, operands);
  if (op == ScalarOp::Div && !is_float(result_type(b, {a.at(1), a.at(2)}))) fail("integer division is not supported");
  if (dtype == DType::Bool) fail("it is not defined for bool");
  return elementwise(b, operands, dtype, [&](const Values& v) {
    const Expr scaled = scalar_like(a["value"], v[0]) * v[1];
    return op == ScalarOp::Mul ? fma(scaled, v[2], v[0]) : v[0] + scaled / v[2];
  });
}

Arg lerp(Builder& b, const Args& a) {
  require_float(a.self());
  require_same_dtype(a.self(), a["end"].tensor());
  const DType dtype = a.self().dtype;
  const Arg& weight = a["weight"];
  if (weight.is_tensor() && weight.tensor().rank() > 0) require_same_dtype(a.self(), weight.tensor());
  return b.map(dtype, elementwise_geometry(a.all(), dtype), [&](const Index& i) {
    const Expr start = value_at(b, a.at(0), i);
    const Expr end = value_at(b, a.at(1), i);
    const Expr w = cast(value_at(b, weight, i), start->type);
    // From the nearer end, so that a weight of 1 gives `end` exactly.
    const Expr near_start = abs(w) < 0.5;
    return fma(select(near_start, w, w - 1), end - start, select(near_start, start, end));
  });
}

}  // namespace

void define_arithmetic_ops(OpTable& table) {
  const auto add = [](Builder& b, const Args& a) { return add_scaled(b, a.at(0), a.at(1), a["alpha"], false); };
  const auto sub = [](Builder& b, const Args& a) { return add_scaled(b, a.at(0), a.at(1), a["alpha"], true); };
  const auto rsub = [](Builder& b, const Args& a) { return add_scaled(b, a.at(1), a.at(0), a["alpha"], true); };
  table.define_with_inplace("add.Tensor(Tensor self, Tensor other, *, Scalar alpha=1)", add);
  table.define_with_inplace("add.Scalar(Tensor self, Scalar other, Scalar alpha=1)", add);
  table.define_with_inplace("sub.Tensor(Tensor self, Tensor other, *, Scalar alpha=1)", sub);
  table.define_with_inplace("sub.Scalar(Tensor self, Scalar other, Scalar alpha=1)", sub);
  table.define("rsub.Tensor(Tensor self, Tensor other, *, Scalar alpha=1)", rsub);
  table.define("rsub.Scalar(Tensor self, Scalar other, Scalar alpha=1)", rsub);
  define_binary(table, "mul", multiply);

  define_binary(table, "div", divide);
  table.define_with_inplace("div.Tensor_mode(Tensor self, Tensor other, *, str? rounding_mode)", divide);
  table.define_with_inplace("div.Scalar_mode(Tensor self, Scalar other, *, str? rounding_mode)", divide);
  table.define("floor_divide(Tensor self, Tensor other)", floor_divide);
  table.define_with_inplace("floor_divide.Scalar(Tensor self, Scalar other)", floor_divide);
  table.define_inplace("floor_divide_.Tensor(Tensor(a!) self, Tensor other)", floor_divide);
  define_binary(table, "remainder", remainder);
  table.define("remainder.Scalar_Tensor(Scalar self, Tensor other)", remainder);
  define_binary(table, "fmod", [](Builder& b, const Args& a) -> Arg {
    return elementwise(b, a.all(), checked_division(b, a), [](const Values& v) { return v[0] % v[1]; });
  });

  table.define("pow.Tensor_Tensor(Tensor self, Tensor exponent)", power);
  table.define("pow.Tensor_Scalar(Tensor self, Scalar exponent)", power_of_number);
  table.define("pow.Scalar(Scalar self, Tensor exponent)", power);
  table.define_inplace("pow_.Tensor(Tensor(a!) self, Tensor exponent)", power);
  table.define_inplace("pow_.Scalar(Tensor(a!) self, Scalar exponent)", power_of_number);

  table.define_with_inplace("neg(Tensor self)", [](Builder& b, const Args& a) -> Arg {
    reject_bool(a.at(0), "negation");
    return elementwise(b, a.all(), a.self().dtype, [](const Values& v) { return -v[0]; });
  });
  table.define_with_inplace("abs(Tensor self)", [](Builder& b, const Args& a) -> Arg {
    reject_bool(a.at(0), "the absolute value");
    return elementwise(b, a.all(), a.self().dtype, [](const Values& v) { return abs(v[0]); });
  });
  for (const char* signature : {"sign(Tensor self)", "sgn(Tensor self)"}) {
    table.define_with_inplace(signature, [](Builder& b, const Args& a) -> Arg {
      return elementwise(b, a.all(), a.self().dtype, [](const Values& v) {
        return v[0]->type == DType::Bool ? v[0] : cast(v[0] > 0, v[0]->type) - cast(v[0] < 0, v[0]->type);
      });
    });
  }

  table.define_with_inplace("addcmul(Tensor self, Tensor tensor1, Tensor tensor2, *, Scalar value=1)",
                            [](Builder& b, const Args& a) { return add_product(b, a, ScalarOp::Mul); });
  table.define_with_inplace("addcdiv(Tensor self, Tensor tensor1, Tensor tensor2, *, Scalar value=1)",
                            [](Builder& b, const Args& a) { return add_product(b, a, ScalarOp::Div); });
  // What Dynamo rewrites addcmul_ and addcdiv_ to.
  table.define("prims::fma.default(Tensor a, Tensor b, Tensor c)", [](Builder& b, const Args& a) -> Arg {
    const DType dtype = result_type(b, a.all());
    return b.map(dtype, elementwise_geometry(a.all(), dtype), [&](const Index& i) {
      const auto value = [&](size_t place) { return cast(value_at(b, a.at(place), i), compute_type(dtype)); };
      return fma(value(0), value(1), value(2));
    });
  });
  table.define_with_inplace("lerp.Scalar(Tensor self, Tensor end, Scalar weight)", lerp);
  table.define_with_inplace("lerp.Tensor(Tensor self, Tensor end, Tensor weight)", lerp);
}

}  // namespace tiercel
