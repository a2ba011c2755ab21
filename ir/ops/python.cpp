// Python's operators, and the ops that turn metadata into numbers. With a tensor operand an operator is its ATen op.
#include <cmath>

#include "ir/ops/families.h"
#include "ir/ops/shapes.h"

namespace tiercel {
namespace {

Expr real(const Arg& number) { return cast(number.number(), DType::Float64); }
Arg truth(bool value) { return Literal(value); }

using Numbers = std::function<Arg(Builder& b, const Arg& x, const Arg& y)>;

template <typename F>
Numbers arithmetic(F operation) {
  return [=](Builder&, const Arg& x, const Arg& y) {
    return x.is_real() || y.is_real() ? Arg(operation(real(x), real(y))) : Arg(operation(x.sym(), y.sym()));
  };
}

Numbers comparison(Condition (*on_ints)(const Sym&, const Sym&), Expr (*on_reals)(const Expr&, const Expr&)) {
  return [=](Builder& b, const Arg& x, const Arg& y) {
    return truth(x.is_real() || y.is_real() ? b.holds(on_reals(real(x), real(y)))
                                            : static_cast<bool>(on_ints(x.sym(), y.sym())));
  };
}

Sym floored(const Arg& x, const Arg& y) {
  if (x.is_real() || y.is_real()) throw Unsupported("// and % of floats");
  if (y.sym() == 0) fail("division by zero");
  return y.sym() > 0 ? x.sym() / y.sym() : -x.sym() / -y.sym();
}

Arg true_divide(Builder& b, const Arg& x, const Arg& y) {
  if (b.holds(eq(real(y), 0))) fail("division by zero");
  return real(x) / real(y);
}

Arg power(Builder& b, const Arg& x, const Arg& y) {
  if (x.is_real() || y.is_real() || y.sym() < 0) {
    const Expr result = pow(real(x), real(y));
    if (!b.holds(abs(result) < HUGE_VAL)) throw Unsupported("a power that is not a finite real number");
    return result;
  }
  if (y.sym() > 63) throw Unsupported("an integer power this large");
  return product(Sizes(y.integer(), x.sym()));
}

Numbers bitwise(int64_t (*operation)(int64_t, int64_t)) {
  return [=](Builder&, const Arg& x, const Arg& y) {
    const int64_t result = operation(x.integer(), y.integer());
    return x.is_bool() && y.is_bool() ? truth(result != 0) : Arg(Sym(result));
  };
}

void define_operator(OpTable& table, std::string_view name, const std::string& aten, const Numbers& on_numbers) {
  table.define(fmt::format("operator::{}(Any a, Any b)", name), [=](Builder& b, const Args& a) {
    if (!a.at(0).is_tensor() && !a.at(1).is_tensor()) return on_numbers(b, a.at(0), a.at(1));
    return invoke(b, aten, a.all());
  });
}

Arg item_of(const Args& a) {
  const Arg::List& items = a.at(0).list();
  const int64_t index = a.at(1).integer();
  if (index < -std::ssize(items) || index >= std::ssize(items)) {
    fail(ErrorKind::Index, "index {} is out of range for a list of {}", index, items.size());
  }
  return items[index < 0 ? index + std::ssize(items) : index];
}

OpBody to_integer(double (*round)(double)) {
  return [=](Builder& b, const Args& a) -> Arg {
    if (!a.at(0).is_real()) return a.at(0).sym();
    const double value = round(b.pin(a.at(0).number()));
    if (!(std::abs(value) < 0x1p63)) fail("{} is not a 64-bit integer", value);
    return Sym(static_cast<int64_t>(value));
  };
}

OpBody metadata(Sizes Geometry::* field) {
  return [=](Builder&, const Args& a) -> Arg {
    const Sizes& values = a.self().*field;
    if (a["dim"].is_none()) return Arg::List(values.begin(), values.end());
    if (values.empty()) fail(ErrorKind::Index, "a 0-d tensor has no dimensions");
    return values[wrap_dim(a["dim"], a.self().rank())];
  };
}

}  // namespace

void define_python_ops(OpTable& table) {
  define_operator(table, "add", "aten.add.Tensor", arithmetic(std::plus<>()));
  define_operator(table, "sub", "aten.sub.Tensor", arithmetic(std::minus<>()));
  define_operator(table, "mul", "aten.mul.Tensor", arithmetic(std::multiplies<>()));
  define_operator(table, "truediv", "aten.div.Tensor", true_divide);
  define_operator(table, "iadd", "aten.add_.Tensor", arithmetic(std::plus<>()));
  define_operator(table, "isub", "aten.sub_.Tensor", arithmetic(std::minus<>()));
  define_operator(table, "imul", "aten.mul_.Tensor", arithmetic(std::multiplies<>()));
  define_operator(table, "itruediv", "aten.div_.Tensor", true_divide);
  define_operator(table, "floordiv", "aten.floor_divide.default",
                  [](Builder&, const Arg& x, const Arg& y) { return floored(x, y); });
  define_operator(table, "mod", "aten.remainder.Tensor",
                  [](Builder&, const Arg& x, const Arg& y) { return x.sym() - floored(x, y) * y.sym(); });
  define_operator(table, "eq", "aten.eq.Tensor", comparison(operator==, eq));
  define_operator(table, "ne", "aten.ne.Tensor", comparison(operator!=, ne));
  define_operator(table, "lt", "aten.lt.Tensor", comparison(operator<, operator<));
  define_operator(table, "le", "aten.le.Tensor", comparison(operator<=, operator<=));
  define_operator(table, "gt", "aten.gt.Tensor", comparison(operator>, operator>));
  define_operator(table, "ge", "aten.ge.Tensor", comparison(operator>=, operator>=));
  define_operator(table, "and_", "aten.bitwise_and.Tensor", bitwise([](int64_t x, int64_t y) { return x & y; }));
  define_operator(table, "or_", "aten.bitwise_or.Tensor", bitwise([](int64_t x, int64_t y) { return x | y; }));
  define_operator(table, "xor", "aten.bitwise_xor.Tensor", bitwise([](int64_t x, int64_t y) { return x ^ y; }));
  table.define("operator::pow(Any a, Any b)", [](Builder& b, const Args& a) {
    if (a.at(1).is_tensor()) return invoke(b, "aten.pow.Tensor_Tensor", a.all());
    return a.at(0).is_tensor() ? invoke(b, "aten.pow.Tensor_Scalar", a.all()) : power(b, a.at(0), a.at(1));
  });
  table.define("operator::neg(Any a)", [](Builder& b, const Args& a) {
    if (a.at(0).is_tensor()) return invoke(b, "aten.neg.default", a.all());
    return a.at(0).is_real() ? Arg(-real(a.at(0))) : Arg(-a.at(0).sym());
  });
  table.define("operator::not_(Any a)", [](Builder&, const Args& a) { return truth(!a.at(0).flag()); });
  table.define("operator::getitem(Any a, Any b)", [](Builder& b, const Args& a) {
    if (!a.at(0).is_tensor()) return item_of(a);
    if (a.at(1).is_tensor()) return invoke(b, "aten.index.Tensor", {a.at(0), Arg::List{a.at(1)}});
    return invoke(b, "aten.select.int", {a.at(0), Sym(0), a.at(1)});
  });

  table.define("torch::sym_max(Any a, Any b)", [](Builder&, const Args& a) {
    return a.at(0).is_real() || a.at(1).is_real() ? Arg(maximum(real(a.at(0)), real(a.at(1))))
                                                  : Arg(max(a.at(0).sym(), a.at(1).sym()));
  });
  table.define("torch::sym_min(Any a, Any b)", [](Builder&, const Args& a) {
    return a.at(0).is_real() || a.at(1).is_real() ? Arg(minimum(real(a.at(0)), real(a.at(1))))
                                                  : Arg(min(a.at(0).sym(), a.at(1).sym()));
  });
  table.define("torch::sym_float(Any a)", [](Builder&, const Args& a) -> Arg { return real(a.at(0)); });
  table.define("math::floor(Any x)", to_integer([](double x) { return std::floor(x); }));
  table.define("math::ceil(Any x)", to_integer([](double x) { return std::ceil(x); }));
  table.define("math::trunc(Any x)", to_integer([](double x) { return std::trunc(x); }));
  table.define("math::sqrt(Any x)", [](Builder& b, const Args& a) -> Arg {
    if (b.holds(real(a.at(0)) < 0)) fail(ErrorKind::Value, "the square root of a negative number");
    return sqrt(real(a.at(0)));
  });

  table.define("sym_size(Tensor self)", metadata(&Geometry::sizes));
  table.define("sym_size.int(Tensor self, int dim)", metadata(&Geometry::sizes));
  table.define("sym_stride.int(Tensor self, int dim)", metadata(&Geometry::strides));
  table.define("sym_numel(Tensor self)", [](Builder&, const Args& a) -> Arg { return a.self().numel(); });
  table.define("item(Tensor self)", nullptr);
  table.define("_local_scalar_dense(Tensor self)", nullptr);
  table.define("_assert_scalar(Scalar self, str assert_msg)", [](Builder&, const Args& a) -> Arg {
    if (!a.at(0).flag()) fail("{}", a["assert_msg"].text());
    return {};
  });
}

}  // namespace tiercel
