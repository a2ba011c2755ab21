#include "ir/ops/elementwise.h"

#include <array>
#include <cmath>
#include <ranges>

#include "ir/ops/shapes.h"

namespace tiercel {
namespace {

DType complex_as_precise_as(DType dtype) {
  if (is_half(dtype)) throw Unsupported("complex numbers of 16-bit floats");
  return complex_type(dtype);
}

DType dtype_of_number(const Builder& b, const Arg& number) {
  if (number.complex_number()) return complex_as_precise_as(b.default_float());
  return number.is_real() ? b.default_float() : number.number()->type;
}

}  // namespace

DType result_type(const Builder& b, const Arg::List& operands) {
  // Tensors with dimensions outrank 0-d tensors, which outrank numbers, unless the lower is of a higher category.
  std::array<std::optional<DType>, 3> by_rank;
  for (const Arg& operand : operands) {
    const int rank = operand.is_tensor() ? static_cast<int>(operand.tensor().rank() == 0) : 2;
    const DType dtype = operand.is_tensor() ? operand.tensor().dtype : dtype_of_number(b, operand);
    by_rank[rank] = promote_types(by_rank[rank].value_or(dtype), dtype);
  }
  std::optional<DType> result;
  for (const std::optional<DType>& dtype : std::views::reverse(by_rank)) {
    if (!dtype) continue;
    if (result && is_complex(*result) && is_float(*dtype)) {
      result = complex_as_precise_as(*dtype);
    } else if (!result || category_of(*dtype) >= category_of(*result)) {
      result = dtype;
    }
  }
  return result.value();
}

Geometry elementwise_geometry(const Arg::List& operands, DType common) {
  Sizes sizes;
  std::vector<Geometry> geometries;
  for (const Arg& operand : operands) {
    Geometry& geometry = geometries.emplace_back();
    if (!operand.is_tensor()) continue;
    const TensorRef& x = operand.tensor();
    geometry = {x.sizes, x.dtype == common ? x.strides : preserved_strides(x)};
    sizes = broadcast_sizes(sizes, x.sizes);
  }
  Sizes strides = elementwise_strides(sizes, geometries);
  return {std::move(sizes), std::move(strides)};
}

Expr value_at(const Builder& b, const Arg& operand, const Index& index) {
  return operand.is_tensor() ? load_broadcast(b, operand.tensor(), index) : operand.number();
}

TensorRef elementwise(Builder& b, const Arg::List& operands, DType common, DType result, const Formula& formula) {
  Geometry geometry = elementwise_geometry(operands, common);
  // A formula that rejects the dtype does so even with nothing to compute.
  if (geometry.empty()) formula(Values(operands.size(), constant(common, 1)));
  return b.map(result, std::move(geometry), [&](const Index& i) {
    Values values;
    for (const Arg& operand : operands) values.push_back(cast(value_at(b, operand, i), common));
    return formula(values);
  });
}

TensorRef elementwise(Builder& b, const Arg::List& operands, DType dtype, const Formula& formula) {
  return elementwise(b, operands, dtype, dtype, formula);
}

Expr scalar_like(const Arg& number, const Expr& like) { return cast(number.number(), like->type); }

Expr checked_scalar(Builder& b, const Arg& number, DType dtype) {
  const Expr value = number.number();
  const bool always_fits = dtype == DType::Bool || value->type == DType::Bool || dtype == value->type ||
                           (value->type == DType::Int64 && highest_of(dtype) > highest_of(DType::Int64));
  if (!always_fits) {
    // An integer may wrap into uint8, so that `x + -1` works.
    const bool wraps = dtype == DType::UInt8 && value->type == DType::Int64;
    Expr fits = (value >= (wraps ? -highest_of(dtype) : lowest_of(dtype))) & (value <= highest_of(dtype));
    if (is_float(dtype) && is_float(value->type)) fits = fits | ~(abs(value) < HUGE_VAL);
    if (!b.holds(fits)) fail("value cannot be converted to type {} without overflow", name_of(dtype));
  }
  return cast(value, dtype);
}

Expr rounded_up(const Expr& remainder, const Expr& divisor) {
  return ne(remainder, 0) & ((remainder < 0) ^ (divisor < 0));
}

Expr floored_quotient(const Expr& x, const Expr& y) {
  const Expr remainder = x % y;
  if (!is_float(x->type)) return x / y - cast(rounded_up(remainder, y), x->type);
  const Expr near = (x - remainder) / y;
  const Expr quotient = select(rounded_up(remainder, y), near - 1, near);
  const Expr whole = select(quotient - floor(quotient) > 0.5, floor(quotient) + 1, floor(quotient));
  return select(eq(y, 0), x / y, select(eq(quotient, 0), copysign(0, x / y), whole));
}

Expr log_add_exp(const Expr& x, const Expr& y) {
  return select(eq(x, y) & eq(abs(x), HUGE_VAL), x, maximum(x, y) + log1p(exp(-abs(x - y))));
}

Expr log_sigmoid(const Expr& x) { return minimum(0, x) - log1p(exp(-abs(x))); }

void define_binary(OpTable& table, std::string_view name, const OpBody& body) {
  table.define_with_inplace(fmt::format("{}.Tensor(Tensor self, Tensor other)", name), body);
  table.define_with_inplace(fmt::format("{}.Scalar(Tensor self, Scalar other)", name), body);
}

}  // namespace tiercel
