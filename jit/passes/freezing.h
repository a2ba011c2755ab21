// What can be done once for weights that do not change. None of it knows a target.
#pragma once

#include "ir/trace/trace.h"

namespace tiercel {

// `frozen` is by slot. Lays weights out as tiles read them best. Then moves all the work on frozen inputs alone to the
// trace that it returns, whose outputs become further inputs of this one, from slot `frozen.size()` on.
// Nothing is reassociated: a scale multiplied into weights or biases would move overflows, and make NaN of infinities.
Trace freeze(Trace& trace, const std::vector<bool>& frozen);

}  // namespace tiercel
