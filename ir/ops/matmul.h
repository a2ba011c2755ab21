#pragma once

#include "ir/arg.h"

namespace tiercel {

// torch.matmul, with a contiguous result that is left in the operands' compute type.
TensorRef matmul_unrounded(Builder& b, const TensorRef& x, const TensorRef& y);

}  // namespace tiercel
