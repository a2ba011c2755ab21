// exp, log, tanh and the like, as arithmetic that any emitter has instructions for. docs/numerics.md states the errors.
#pragma once

#include <optional>

#include "ir/scalar/expr.h"

namespace tiercel {

struct VectorForm {
  Expr value;
  // If given, where `value` is not to be trusted and the C library must be asked.
  Expr out_of_range;
};

// Nothing if the node is plain arithmetic, or a function that only the C library has.
std::optional<VectorForm> vector_form(const ExprNode& node, int lanes);

}  // namespace tiercel
