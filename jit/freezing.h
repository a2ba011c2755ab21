// What can be done once for weights that do not change. None of it knows a target.
#pragma once

#include "ir/trace.h"

namespace tiercel {

// `frozen` is by slot. Scales a contraction's weights and sums its biases in advance, and lays weights out as tiles
// read them best. Then moves all the work on frozen inputs alone to the trace that it returns, whose outputs become
// further inputs of this one, from slot `frozen.size()` on.
Trace freeze(Trace& trace, const std::vector<bool>& frozen);

}  // namespace tiercel
