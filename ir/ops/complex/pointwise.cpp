// Elementwise ops that take or give complex numbers.
#include <cmath>

#include "ir/ops/complex/numbers.h"
#include "ir/ops/complex/parts.h"
#include "ir/ops/elementwise.h"
#include "ir/ops/families.h"
#include "ir/ops/shapes.h"

namespace tiercel {
namespace {

using Numbers = std::vector<Complex>;

Numbers numbers_at(const Builder& b, const Arg::List& operands, const Index& index, DType dtype) {
  Numbers numbers;
  for (const Arg& operand : operands) numbers.push_back(complex_at(b, operand, index, dtype));
  return numbers;
}

DType common_type(const Builder& b, const Arg::List& operands) {
  return complex_or_unsupported(result_type(b, operands));
}

TensorRef pointwise(Builder& b, const Arg::List& operands, DType dtype,
                    const std::function<Complex(const Numbers&)>& formula) {
  return b.map_complex(dtype, elementwise_geometry(operands, dtype),
                       [&](const Index& i) { return formula(numbers_at(b, operands, i, dtype)); });
}

OpBody to_complex(const std::function<Complex(const Numbers&)>& formula) {
  return
      [formula](Builder& b, const Args& a) -> Arg { return pointwise(b, a.all(), common_type(b, a.all()), formula); };
}

OpBody to_complex(Complex (*function)(const Complex&)) {
  return to_complex([function](const Numbers& z) { return function(z[0]); });
}

OpBody to_real(Expr (*function)(const Complex&)) {
  return [function](Builder& b, const Args& a) -> Arg {
    const TensorRef& z = a.self();
    return b.map(real_type(z.dtype), {z.sizes, preserved_strides(z)},
                 [&](const Index& i) { return function(b.load_complex(z, i)); });
  };
}

OpBody to_bool(const std::function<Expr(const Numbers&)>& formula) {
  return [formula](Builder& b, const Args& a) -> Arg {
    const DType dtype = common_type(b, a.all());
    return b.map(DType::Bool, elementwise_geometry(a.all(), dtype),
                 [&](const Index& i) { return formula(numbers_at(b, a.all(), i, dtype)); });
  };
}

// Eager multiplies by alpha even if it is 1, so an infinite part of `y` makes the other a NaN.
Arg add_scaled(Builder& b, const Arg& x, const Arg& y, const Arg& alpha, bool subtracts) {
  const DType dtype = common_type(b, {x, y});
  const auto is_bool = [](const Arg& arg) {
    return arg.is_tensor() ? arg.tensor().dtype == DType::Bool : arg.is_bool();
  };
  if (is_bool(alpha) || (subtracts && (is_bool(x) || is_bool(y)))) fail("it is not defined for bool");
  Complex scale = checked_complex(b, alpha, dtype);
  if (subtracts) scale = {-scale.real, alpha.complex_number() ? -scale.imag : scale.imag};
  return pointwise(b, {x, y}, dtype, [&](const Numbers& z) { return z[0] + scale * z[1]; });
}

Arg divide(Builder& b, const Args& a) {
  if (!a["rounding_mode"].is_none()) fail("a complex quotient cannot be rounded");
  const Arg::List operands = {a.at(0), a.at(1)};
  return pointwise(b, operands, common_type(b, operands), [](const Numbers& z) { return z[0] / z[1]; });
}

Arg power_of_number(Builder& b, const Args& a) {
  const DType dtype = common_type(b, a.all());
  const Complex exponent = complex_at(b, a.at(1), {}, DType::Complex128);
  const auto is = [&](double value) { return b.holds(eq(exponent.real, value) & eq(exponent.imag, 0)); };
  return pointwise(b, a.all(), dtype, [&](const Numbers& numbers) -> Complex {
    const Complex& z = numbers[0];
    if (is(0)) return {constant(z.real->type, 1), constant(z.real->type, 0)};
    if (is(1)) return z;
    if (is(2)) return z * z;
    if (is(3)) return z * z * z;
    if (is(0.5)) return sqrt(z);
    if (is(-0.5)) return reciprocal(sqrt(z));
    if (is(-1)) return reciprocal(z);
    if (is(-2)) return reciprocal(z * z);
    throw Unsupported("a complex power other than a square, a cube, a root or their inverses");
  });
}

Complex direction(const Complex& z) {
  const Expr size = abs(z);
  return {select(eq(size, 0), 0, z.real / size), select(eq(size, 0), 0, z.imag / size)};
}

OpBody from_reals(Complex (*formula)(const Expr&, const Expr&)) {
  return [formula](Builder& b, const Args& a) -> Arg {
    const DType dtype = a.self().dtype;
    if (is_half(dtype)) throw Unsupported("complex numbers of 16-bit floats");
    require_float(a.self());
    require_same_dtype(a.self(), a.at(1).tensor());
    return b.map_complex(complex_type(dtype), elementwise_geometry(a.all(), dtype),
                         [&](const Index& i) { return formula(value_at(b, a.at(0), i), value_at(b, a.at(1), i)); });
  };
}

void define_constructors(OpTable& table) {
  table.define("complex(Tensor real, Tensor imag)",
               from_reals([](const Expr& x, const Expr& y) { return Complex{x, y}; }));
  table.define("polar(Tensor abs, Tensor angle)", from_reals([](const Expr& size, const Expr& turn) {
                 return Complex{size * apply(ScalarOp::Cos, {turn}), size * apply(ScalarOp::Sin, {turn})};
               }));
  table.define("builtins::complex(Any real, Any imag)", [](Builder& b, const Args& a) -> Arg {
    if (a.at(0).is_tensor()) return invoke(b, "aten.complex.default", a.all());
    const auto pinned = [&](const Arg& number) { return b.pin(cast(number.number(), DType::Float64)); };
    return Literal(ComplexNumber{pinned(a.at(0)), pinned(a.at(1))});
  });
}

}  // namespace

void define_complex_pointwise_ops(OpTable& table) {
  define_constructors(table);
  const auto define = [&](std::string_view name, const OpBody& body) { table.define_complex_with_inplace(name, body); };
  define("add", [](Builder& b, const Args& a) { return add_scaled(b, a.at(0), a.at(1), a["alpha"], false); });
  define("sub", [](Builder& b, const Args& a) { return add_scaled(b, a.at(0), a.at(1), a["alpha"], true); });
  define("rsub", [](Builder& b, const Args& a) { return add_scaled(b, a.at(1), a.at(0), a["alpha"], true); });
  define("mul", to_complex([](const Numbers& z) { return z[0] * z[1]; }));
  define("div", divide);
  define("neg", to_complex([](const Numbers& z) { return Complex{-z[0].real, -z[0].imag}; }));
  define("reciprocal", to_complex(reciprocal));
  define("sgn", to_complex(direction));
  define("exp", to_complex(exp));
  define("log", to_complex(log));
  define("sqrt", to_complex(sqrt));
  define("rsqrt", to_complex([](const Numbers& z) { return reciprocal(sqrt(z[0])); }));
  define("pow.Tensor_Scalar", power_of_number);

  const auto define_alone = [&](std::string_view name, const OpBody& body) {
    table.define_complex({name}, [&](const Op&) { return body; });
  };
  define_alone("abs", to_real(abs));
  define_alone("angle", to_real(angle));
  define_alone("eq", to_bool([](const Numbers& z) { return eq(z[0].real, z[1].real) & eq(z[0].imag, z[1].imag); }));
  define_alone("ne", to_bool([](const Numbers& z) { return ne(z[0].real, z[1].real) | ne(z[0].imag, z[1].imag); }));
  define_alone("isnan", to_bool([](const Numbers& z) { return is_nan(z[0].real) | is_nan(z[0].imag); }));
  define_alone("isinf",
               to_bool([](const Numbers& z) { return eq(abs(z[0].real), HUGE_VAL) | eq(abs(z[0].imag), HUGE_VAL); }));
}

}  // namespace tiercel
