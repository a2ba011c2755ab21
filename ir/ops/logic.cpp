// Comparisons, logical and bitwise ops, and elementwise choices between values.
#include <cmath>

#include "ir/ops/elementwise.h"
#include "ir/ops/families.h"
#include "ir/ops/mutation.h"
#include "ir/ops/shapes.h"

namespace tiercel {
namespace {

OpBody predicate(const Formula& formula) {
  return [formula](Builder& b, const Args& a) -> Arg {
    return elementwise(b, a.all(), result_type(b, a.all()), DType::Bool, formula);
  };
}

OpBody promoted(ScalarOp op) {
  return [op](Builder& b, const Args& a) -> Arg {
    return elementwise(b, a.all(), result_type(b, a.all()), [op](const Values& v) { return apply(op, v); });
  };
}

Expr truth(const Expr& x) { return cast(x, DType::Bool); }

Arg where(Builder& b, const Args& a) {
  require_mask(a.self());
  const DType dtype = result_type(b, {a.at(1), a.at(2)});
  const auto branch = [&](const Arg& value, const Index& i) {
    return value.is_tensor() ? cast(value_at(b, value, i), dtype) : checked_scalar(b, value, dtype);
  };
  // The condition is not converted.
  TensorRef condition = a.self();
  condition.dtype = dtype;
  return b.map(dtype, elementwise_geometry({condition, a.at(1), a.at(2)}, dtype),
               [&](const Index& i) { return select(value_at(b, a.at(0), i), branch(a.at(1), i), branch(a.at(2), i)); });
}

Arg masked_fill(Builder& b, const Args& a) {
  const TensorRef& x = a.self();
  const Arg& value = a["value"];
  require_mask(a["mask"].tensor());
  if (value.is_tensor() && value.tensor().rank() != 0) fail("the value must be 0-d, but is {}", value.describe());
  const Expr fill = value.is_tensor() ? cast(b.load(value.tensor(), {}), x.dtype) : checked_scalar(b, value, x.dtype);
  return b.map(x.dtype, {broadcast_sizes(x.sizes, a["mask"].tensor().sizes)},
               [&](const Index& i) { return select(value_at(b, a["mask"], i), fill, load_broadcast(b, x, i)); });
}

Arg masked_fill_in_place(Builder& b, const Args& a) {
  decline_expanded(a.self());
  return masked_fill(b, a);
}

Arg clamp(Builder& b, const Args& a) {
  const bool has_min = !a["min"].is_none();
  const bool has_max = !a["max"].is_none();
  if (!has_min && !has_max) fail("at least one of min and max must be given");
  Arg::List operands = {a.at(0)};
  if (has_min) operands.push_back(a["min"]);
  if (has_max) operands.push_back(a["max"]);
  const DType dtype = result_type(b, operands);
  // With one tensor for a bound, it is a maximum or a minimum.
  if (dtype == DType::Bool && (operands.size() > 2 || !operands.back().is_tensor())) fail("it is not defined for bool");
  for (const Arg& bound : operands) {
    if (!bound.is_tensor()) checked_scalar(b, bound, dtype);
  }
  return elementwise(b, operands, dtype, [&](const Values& v) {
    const Expr raised = has_min ? maximum(v[1], v[0]) : v[0];
    return has_max ? minimum(v.back(), raised) : raised;
  });
}

void define_bitwise(OpTable& table, std::string_view name, std::string_view python_name, ScalarOp op) {
  const bool is_shift = op == ScalarOp::ShiftLeft || op == ScalarOp::ShiftRight;
  const OpBody body = promoted(op);
  table.define_with_inplace(fmt::format("{}.Tensor(Tensor self, Tensor other)", name), body);
  table.define_with_inplace(
      fmt::format("{}.{}(Tensor self, Scalar other)", name, is_shift ? "Tensor_Scalar" : "Scalar"), body);
  table.define(fmt::format("{}.Scalar_Tensor(Scalar self, Tensor other)", name), body);
  for (const std::string_view type : {"Tensor", "Scalar"}) {
    table.define(fmt::format("__{0}__.{1}(Tensor self, {1} other)", python_name, type), body);
    table.define_inplace(fmt::format("__i{0}__.{1}(Tensor(a!) self, {1} other)", python_name, type), body);
  }
}

}  // namespace

void define_logic_ops(OpTable& table) {
  define_binary(table, "eq", predicate([](const Values& v) { return eq(v[0], v[1]); }));
  define_binary(table, "ne", predicate([](const Values& v) { return ne(v[0], v[1]); }));
  define_binary(table, "lt", predicate([](const Values& v) { return v[0] < v[1]; }));
  define_binary(table, "le", predicate([](const Values& v) { return v[0] <= v[1]; }));
  define_binary(table, "gt", predicate([](const Values& v) { return v[0] > v[1]; }));
  define_binary(table, "ge", predicate([](const Values& v) { return v[0] >= v[1]; }));
  table.define("isnan(Tensor self)", predicate([](const Values& v) { return is_nan(v[0]); }));
  table.define("isinf(Tensor self)", predicate([](const Values& v) {
                 return is_float(v[0]->type) ? eq(abs(v[0]), HUGE_VAL) : boolean(false);
               }));

  for (const double end : {HUGE_VAL, -HUGE_VAL}) {
    table.define(end > 0 ? "isposinf(Tensor self)" : "isneginf(Tensor self)",
                 predicate([end](const Values& v) { return is_float(v[0]->type) ? eq(v[0], end) : boolean(false); }));
  }
  table.define("signbit(Tensor self)",
               predicate([](const Values& v) { return (is_float(v[0]->type) ? copysign(1, v[0]) : v[0]) < 0; }));
  table.define_with_inplace("logical_not(Tensor self)", predicate([](const Values& v) { return ~truth(v[0]); }));
  for (const ScalarOp op : {ScalarOp::And, ScalarOp::Or, ScalarOp::Xor}) {
    table.define_with_inplace(fmt::format("logical_{}(Tensor self, Tensor other)", name_of(op)),
                              predicate([op](const Values& v) { return apply(op, truth(v[0]), truth(v[1])); }));
    define_bitwise(table, fmt::format("bitwise_{}", name_of(op)), name_of(op), op);
  }
  define_bitwise(table, "bitwise_left_shift", "lshift", ScalarOp::ShiftLeft);
  define_bitwise(table, "bitwise_right_shift", "rshift", ScalarOp::ShiftRight);
  table.define_with_inplace("bitwise_not(Tensor self)", [](Builder& b, const Args& a) -> Arg {
    return elementwise(b, a.all(), a.self().dtype, [](const Values& v) { return ~v[0]; });
  });

  table.define("where.self(Tensor condition, Tensor self, Tensor other)", where);
  table.define("where.ScalarOther(Tensor condition, Tensor self, Scalar other)", where);
  table.define("where.ScalarSelf(Tensor condition, Scalar self, Tensor other)", where);
  table.define("where.Scalar(Tensor condition, Scalar self, Scalar other)", where);
  table.define("masked_fill.Tensor(Tensor self, Tensor mask, Tensor value)", masked_fill);
  table.define_inplace("masked_fill_.Tensor(Tensor(a!) self, Tensor mask, Tensor value)", masked_fill_in_place);
  table.define("masked_fill.Scalar(Tensor self, Tensor mask, Scalar value)", masked_fill);
  table.define_inplace("masked_fill_.Scalar(Tensor(a!) self, Tensor mask, Scalar value)", masked_fill_in_place);
  // Of two zeros eager keeps the first, and the scalar ops keep their second operand.
  for (const ScalarOp op : {ScalarOp::Max, ScalarOp::Min}) {
    table.define(fmt::format("{}imum(Tensor self, Tensor other)", name_of(op)), [op](Builder& b, const Args& a) -> Arg {
      return elementwise(b, a.all(), result_type(b, a.all()), [op](const Values& v) { return apply(op, v[1], v[0]); });
    });
    table.define(fmt::format("f{}(Tensor self, Tensor other)", name_of(op)), [op](Builder& b, const Args& a) -> Arg {
      return elementwise(b, a.all(), result_type(b, a.all()), [op](const Values& v) {
        return select(is_nan(v[0]), v[1], select(is_nan(v[1]), v[0], apply(op, v[1], v[0])));
      });
    });
  }
  table.define_with_inplace("heaviside(Tensor self, Tensor values)", [](Builder& b, const Args& a) -> Arg {
    require_same_dtype(a.self(), a.at(1).tensor());
    return elementwise(b, a.all(), a.self().dtype,
                       [](const Values& v) { return select(eq(v[0], 0), v[1], cast(v[0] > 0, v[0]->type)); });
  });
  table.define_with_inplace("clamp(Tensor self, Scalar? min=None, Scalar? max=None)", clamp);
  table.define_with_inplace("clamp.Tensor(Tensor self, Tensor? min=None, Tensor? max=None)", clamp);
  for (const std::string_view end : {"min", "max"}) {
    table.define_with_inplace(fmt::format("clamp_{0}(Tensor self, Scalar {0})", end), clamp);
    table.define_with_inplace(fmt::format("clamp_{0}.Tensor(Tensor self, Tensor {0})", end), clamp);
  }
}

}  // namespace tiercel
