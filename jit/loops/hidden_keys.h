// Whether attention may skip the keys that a mask hides.
#pragma once

#include "jit/loops/loop_ir.h"

namespace tiercel {

// With no product of a query and a key larger than this, a hidden key has no effect.
constexpr double kLargestHiddenProduct = 0x1p60;

// True where the key has a score of -inf, whatever its product is. The key is the axis of the softmax's first loop.
// Null unless there is a mask, and such a key surely gets no weight and changes nothing else.
Expr hiding_condition(const Nest& softmax, int products, int weights);

}  // namespace tiercel
