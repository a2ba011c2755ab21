// Broadcasting and type promotion, shared by every elementwise op.
#pragma once

#include "ir/ops/op.h"

namespace tiercel {

using Values = std::vector<Expr>;
using Formula = std::function<Expr(const Values&)>;

// torch.result_type of tensors and Python numbers.
DType result_type(const Builder& b, const Arg::List& operands);
inline DType float_type(const Builder& b, DType dtype) {
  return is_float(dtype) || is_complex(dtype) ? dtype : b.default_float();
}

// The sizes and strides of an elementwise result, if the operands are first converted to `common`.
Geometry elementwise_geometry(const Arg::List& operands, DType common);
// A tensor's element at an index of the broadcast sizes, or a number.
Expr value_at(const Builder& b, const Arg& operand, const Index& index);

// The formula gets each operand converted to `common`.
TensorRef elementwise(Builder& b, const Arg::List& operands, DType common, DType result, const Formula& formula);
TensorRef elementwise(Builder& b, const Arg::List& operands, DType dtype, const Formula& formula);

// A number in the type of `like`.
Expr scalar_like(const Arg& number, const Expr& like);
// A number converted to `dtype`. One that does not fit is an error.
Expr checked_scalar(Builder& b, const Arg& number, DType dtype);

// Whether truncating went the other way from flooring.
Expr rounded_up(const Expr& remainder, const Expr& divisor);
// Python's `x // y`.
Expr floored_quotient(const Expr& x, const Expr& y);

// log(e^x + e^y)
Expr log_add_exp(const Expr& x, const Expr& y);
Expr log_sigmoid(const Expr& x);

// Defines `name.Tensor`, `name.Scalar` and their in-place forms.
void define_binary(OpTable& table, std::string_view name, const OpBody& body);

}  // namespace tiercel
