#pragma once

#include "ir/scalar/expr.h"

namespace tiercel {

// What a kernel is given: a node's address, or a value that depends only on the trace's symbols.
struct KernelArgument {
  int node = -1;
  Expr scalar;
};

}  // namespace tiercel
