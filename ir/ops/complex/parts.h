// The real and imaginary parts of tensors and numbers.
#pragma once

#include "ir/builder/arg.h"

namespace tiercel {

enum class Part : uint8_t { Real, Imaginary };

// Of a complex tensor. It is a view, but for the imaginary part of a conjugated one.
TensorRef part_of(Builder& b, const TensorRef& z, Part part);
// A new tensor, in the layout of `real`.
TensorRef from_parts(Builder& b, DType dtype, const TensorRef& real, const TensorRef& imag);
// A view that is conjugated lazily. A real tensor is its own.
TensorRef conjugate(Builder& b, const TensorRef& z);

// A tensor's element at an index of the broadcast sizes, or a number, converted to a complex dtype.
Complex complex_at(const Builder& b, const Arg& operand, const Index& index, DType dtype);
// A number converted to a complex dtype. One that does not fit is an error.
Complex checked_complex(Builder& b, const Arg& number, DType dtype);
// For a call that is complex only in an argument that does not decide its dtype. The host has the error for that.
DType complex_or_unsupported(DType dtype);

}  // namespace tiercel
