// What the special functions share.
#pragma once

#include "ir/ops/elementwise.h"
#include "ir/ops/special/series.h"

namespace tiercel {

// A series at x, to as many terms as a result in `type` needs.
Expr sum_of(const series::Series& series, const Expr& x, DType type);

inline Expr wide(const Expr& x) { return cast(x, DType::Float64); }

enum class Halves { Taken, Rejected };

// An elementwise op of all of its arguments, for which integers become floats.
OpBody special_function(Halves halves, const Formula& formula);

}  // namespace tiercel
