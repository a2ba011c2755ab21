// Python's operators and its functions of numbers. With a tensor operand an operator is its ATen op.
#include <cmath>

#include "ir/ops/elementwise.h"
#include "ir/ops/families.h"
#include "ir/ops/rounding.h"
#include "ir/ops/sequences.h"
#include "ir/ops/shapes.h"
#include "ir/support/limits.h"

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

Arg sequence_like(Builder& b, const Arg& like, const Arg::List& items) {
  return like.is_list() ? items : new_list(b, items);
}

Arg add(Builder& b, const Arg& x, const Arg& y) {
  const auto* text = std::get_if<std::string>(x.literal());
  if (text && std::ssize(*text) + std::ssize(y.text()) > limits::kMostNestedItems)
    throw HostAccess(fmt::format("a joined string has at most {} characters", limits::kMostNestedItems), false);
  if (text) return Literal(*text + y.text());
  if (!is_sequence(x) || !is_sequence(y) || x.is_list() != y.is_list()) return arithmetic(std::plus<>())(b, x, y);
  Arg::List items = items_of(b, x);
  for (const Arg& item : items_of(b, y)) items.push_back(item);
  return sequence_like(b, x, items);
}

Arg multiply(Builder& b, const Arg& x, const Arg& y) {
  if (!is_sequence(x)) return arithmetic(std::multiplies<>())(b, x, y);
  const Arg::List once = items_of(b, x);
  if (y.sym() * std::ssize(once) > limits::kMostItems)
    throw HostAccess(fmt::format("a repeated sequence has at most {} items", limits::kMostItems), false);
  Arg::List items;
  for (int64_t times = once.empty() ? 0 : y.integer(); times > 0; --times)
    items.insert(items.end(), once.begin(), once.end());
  return sequence_like(b, x, items);
}

void require_nonzero(Builder& b, const Arg& divisor) {
  if (divisor.is_real() ? b.holds(eq(real(divisor), 0)) : static_cast<bool>(divisor.sym() == 0)) {
    fail(ErrorKind::ZeroDivision, "division by zero");
  }
}

Arg modulo(Builder& b, const Arg& x, const Arg& y) {
  require_nonzero(b, y);
  if (!x.is_real() && !y.is_real()) return y.sym() > 0 ? x.sym() % y.sym() : -(-x.sym() % -y.sym());
  const Expr rest = real(x) % real(y);
  return select(eq(rest, 0), copysign(0, real(y)), select((rest < 0) ^ (real(y) < 0), rest + real(y), rest));
}

Arg floor_divide(Builder& b, const Arg& x, const Arg& y) {
  require_nonzero(b, y);
  if (x.is_real() || y.is_real()) return floored_quotient(real(x), real(y));
  return y.sym() > 0 ? x.sym() / y.sym() : -x.sym() / -y.sym();
}

Arg true_divide(Builder& b, const Arg& x, const Arg& y) {
  require_nonzero(b, y);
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

Sym power_of_two(const Arg& exponent) {
  if (exponent.sym() < 0 || exponent.sym() > 62) throw Unsupported("a shift by less than 0 or more than 62");
  return int64_t{1} << exponent.integer();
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

// Also `a op= b`, which writes to a tensor or a list, and makes a new value of anything else.
void define_with_update(OpTable& table, const std::string& name, const std::string& aten, const std::string& inplace,
                        const Numbers& on_numbers) {
  define_operator(table, name, aten, on_numbers);
  table.define(fmt::format("operator::i{}(Any a, Any b)", name.substr(0, name.find('_'))),
               [=](Builder& b, const Args& a) {
                 if (a.at(0).is_tensor()) return invoke(b, inplace, a.all());
                 if (!a.at(0).object()) return invoke(b, "operator." + name, a.all());
                 if (name != "add" || !is_sequence(a.at(0))) throw HostAccess("the object has its own operator", true);
                 invoke(b, "method.extend", a.all());
                 return a.at(0);
               });
}

Arg number_in(Builder& b, const Arg& x) { return x.is_tensor() ? b.state().read(x.tensor()) : x; }

OpBody to_integer(Sym (*round)(Builder&, const Expr&)) {
  return [=](Builder& b, const Args& a) -> Arg {
    const Arg x = number_in(b, a.at(0));
    return x.is_real() ? round(b, x.number()) : x.sym();
  };
}

// Python's keeps the first of two equals, and each operand's own type.
OpBody extreme(const std::string& name) {
  return [name](Builder& b, const Args& a) -> Arg {
    const Arg &x = a.at(0), &y = a.at(1);
    if (x.is_tensor()) return invoke(b, "aten." + name + (y.is_tensor() ? "imum.default" : ".dim"), a.all());
    if (x.is_int() && y.is_int()) return name == "max" ? max(x.sym(), y.sym()) : min(x.sym(), y.sym());
    const Expr takes_second = name == "max" ? real(y) > real(x) : real(y) < real(x);
    if (x.is_real() && y.is_real()) return select(takes_second, real(y), real(x));
    return b.holds(takes_second) ? y : x;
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

void define_operators(OpTable& table) {
  define_with_update(table, "add", "aten.add.Tensor", "aten.add_.Tensor", add);
  define_with_update(table, "sub", "aten.sub.Tensor", "aten.sub_.Tensor", arithmetic(std::minus<>()));
  define_with_update(table, "mul", "aten.mul.Tensor", "aten.mul_.Tensor", multiply);
  define_with_update(table, "floordiv", "aten.floor_divide.default", "aten.floor_divide_.Tensor", floor_divide);
  define_with_update(table, "mod", "aten.remainder.Tensor", "aten.remainder_.Tensor", modulo);
  define_with_update(table, "and_", "aten.bitwise_and.Tensor", "aten.bitwise_and_.Tensor",
                     bitwise([](int64_t x, int64_t y) { return x & y; }));
  define_with_update(table, "or_", "aten.bitwise_or.Tensor", "aten.bitwise_or_.Tensor",
                     bitwise([](int64_t x, int64_t y) { return x | y; }));
  define_with_update(table, "xor", "aten.bitwise_xor.Tensor", "aten.bitwise_xor_.Tensor",
                     bitwise([](int64_t x, int64_t y) { return x ^ y; }));
  define_operator(table, "lshift", "aten.bitwise_left_shift.Tensor",
                  [](Builder&, const Arg& x, const Arg& y) { return x.sym() * power_of_two(y); });
  define_operator(table, "rshift", "aten.bitwise_right_shift.Tensor",
                  [](Builder&, const Arg& x, const Arg& y) { return x.sym() / power_of_two(y); });
  define_operator(table, "eq", "aten.eq.Tensor",
                  [](Builder& b, const Arg& x, const Arg& y) { return truth(are_equal(b, x, y)); });
  define_operator(table, "ne", "aten.ne.Tensor",
                  [](Builder& b, const Arg& x, const Arg& y) { return truth(!are_equal(b, x, y)); });
  define_operator(table, "lt", "aten.lt.Tensor", comparison(operator<, operator<));
  define_operator(table, "le", "aten.le.Tensor", comparison(operator<=, operator<=));
  define_operator(table, "gt", "aten.gt.Tensor", comparison(operator>, operator>));
  define_operator(table, "ge", "aten.ge.Tensor", comparison(operator>=, operator>=));
  // PyTorch divides a number by a tensor through the tensor's reciprocal, which rounds twice.
  table.define("operator::truediv(Any a, Any b)", [](Builder& b, const Args& a) {
    if (a.at(0).is_tensor()) return invoke(b, "aten.div.Tensor", a.all());
    if (!a.at(1).is_tensor()) return true_divide(b, a.at(0), a.at(1));
    return invoke(b, "aten.mul.Tensor", {invoke(b, "aten.reciprocal.default", {a.at(1)}), a.at(0)});
  });
  table.define("operator::itruediv(Any a, Any b)", [](Builder& b, const Args& a) {
    return invoke(b, a.at(0).is_tensor() ? "aten.div_.Tensor" : "operator.truediv", a.all());
  });
  table.define("operator::pow(Any a, Any b)", [](Builder& b, const Args& a) {
    if (a.at(1).is_tensor()) return invoke(b, "aten.pow.Tensor_Tensor", a.all());
    return a.at(0).is_tensor() ? invoke(b, "aten.pow.Tensor_Scalar", a.all()) : power(b, a.at(0), a.at(1));
  });
  table.define("operator::ipow(Any a, Any b)", [](Builder& b, const Args& a) {
    if (!a.at(0).is_tensor()) return invoke(b, "operator.pow", a.all());
    return invoke(b, a.at(1).is_tensor() ? "aten.pow_.Tensor" : "aten.pow_.Scalar", a.all());
  });
  table.define("operator::matmul(Any a, Any b)",
               [](Builder& b, const Args& a) { return invoke(b, "aten.matmul.default", a.all()); });
  table.define("operator::neg(Any a)", [](Builder& b, const Args& a) {
    if (a.at(0).is_tensor()) return invoke(b, "aten.neg.default", a.all());
    return a.at(0).is_real() ? Arg(-real(a.at(0))) : Arg(-a.at(0).sym());
  });
  table.define("operator::invert(Any a)", [](Builder& b, const Args& a) {
    return a.at(0).is_tensor() ? invoke(b, "aten.bitwise_not.default", a.all()) : Arg(-1 - a.at(0).sym());
  });
  table.define("operator::not_(Any a)", [](Builder& b, const Args& a) { return truth(!truth_of(b, a.at(0))); });
  for (const char* signature : {"operator::truth(Any a)", "builtins::bool(Any x)", "is_nonzero(Tensor self)"}) {
    table.define(signature, [](Builder& b, const Args& a) { return truth(truth_of(b, a.at(0))); });
  }
}

void define_functions(OpTable& table) {
  table.define("builtins::max(Any a, Any b)", extreme("max"));
  table.define("builtins::min(Any a, Any b)", extreme("min"));
  table.define("builtins::abs(Any x)", [](Builder& b, const Args& a) {
    if (a.at(0).is_tensor()) return invoke(b, "aten.abs.default", a.all());
    return a.at(0).is_real() ? Arg(abs(real(a.at(0)))) : Arg(max(a.at(0).sym(), -a.at(0).sym()));
  });
  table.define("torch::sym_max(Any a, Any b)", [](Builder&, const Args& a) {
    return a.at(0).is_real() || a.at(1).is_real() ? Arg(maximum(real(a.at(0)), real(a.at(1))))
                                                  : Arg(max(a.at(0).sym(), a.at(1).sym()));
  });
  table.define("torch::sym_min(Any a, Any b)", [](Builder&, const Args& a) {
    return a.at(0).is_real() || a.at(1).is_real() ? Arg(minimum(real(a.at(0)), real(a.at(1))))
                                                  : Arg(min(a.at(0).sym(), a.at(1).sym()));
  });
  table.define("torch::sym_ite(Any b, Any t, Any f)",
               [](Builder&, const Args& a) { return a.at(a.at(0).flag() ? 1 : 2); });
  for (const char* signature : {"torch::sym_float(Any a)", "builtins::float(Any x)"}) {
    table.define(signature, [](Builder& b, const Args& a) -> Arg { return real(number_in(b, a.at(0))); });
  }
  table.define("math::floor(Any x)", to_integer(rounded_down));
  table.define("math::ceil(Any x)", to_integer([](Builder& b, const Expr& x) { return -rounded_down(b, -x); }));
  for (const char* signature : {"math::trunc(Any x)", "builtins::int(Any x)"}) {
    table.define(signature, to_integer(rounded_to_zero));
  }
  table.define("math::sqrt(Any x)", [](Builder& b, const Args& a) -> Arg {
    if (b.holds(real(a.at(0)) < 0)) fail(ErrorKind::Value, "the square root of a negative number");
    return sqrt(real(a.at(0)));
  });
  table.define("builtins::check(bool holds, str message)", [](Builder&, const Args& a) -> Arg {
    if (!a.at(0).flag()) fail(ErrorKind::Assertion, "{}", a.at(1).text());
    return {};
  });
}

}  // namespace

void define_python_ops(OpTable& table) {
  define_operators(table);
  define_functions(table);
  table.define("sym_size(Tensor self)", metadata(&Geometry::sizes));
  table.define("sym_size.int(Tensor self, int dim)", metadata(&Geometry::sizes));
  table.define("sym_stride(Tensor self)", metadata(&Geometry::strides));
  table.define("sym_stride.int(Tensor self, int dim)", metadata(&Geometry::strides));
  table.define("sym_numel(Tensor self)", [](Builder&, const Args& a) -> Arg { return a.self().numel(); });
  for (const char* signature : {"item(Tensor self)", "_local_scalar_dense(Tensor self)"}) {
    table.define(signature, [](Builder& b, const Args& a) { return b.state().read(a.self()); });
  }
  table.define("_assert_scalar(Scalar self, str assert_msg)", [](Builder&, const Args& a) -> Arg {
    if (!a.at(0).flag()) fail("{}", a["assert_msg"].text());
    return {};
  });
}

}  // namespace tiercel
