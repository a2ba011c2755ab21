// Whole numbers from floats that are computed from sizes, as in `int(width * 1.5)`.
#pragma once

#include "ir/builder/builder.h"

namespace tiercel {

// The float, rounded down. If it is a fraction of symbolic ints, so is the result, and otherwise the float is pinned.
Sym rounded_down(Builder& b, const Expr& real);
inline Sym rounded_to_zero(Builder& b, const Expr& real) {
  return b.holds(real < 0) ? -rounded_down(b, -real) : rounded_down(b, real);
}

}  // namespace tiercel
