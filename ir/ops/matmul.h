#pragma once

#include "ir/builder/arg.h"

namespace tiercel {

// What the operands of a product or a convolution are converted to. A GPU's libraries take 16-bit floats as they are.
DType operand_type(const Builder& b, DType dtype);

// torch.matmul, with a contiguous result that is left in the operands' compute type.
TensorRef matmul_unrounded(Builder& b, const TensorRef& x, const TensorRef& y);

}  // namespace tiercel
