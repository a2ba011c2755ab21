// A functional graph has no write to a part of a tensor. It makes a changed copy of the whole, and at its end copies
// that over the parameter. This turns such chains back into the writes that they came from.
#pragma once

#include <set>

#include "ir/graph/graph.h"

namespace tiercel {

// What each write to one of the `logged` parameters overwrites becomes one more result: a tuple, in order, of
// (parameter, op, the view that was written, the op's other arguments...), where calling that op undoes the write.
// Returns the logged parameters whose writes it has restored.
std::set<int> restore_writes(Graph& graph, const std::set<int>& logged = {});

}  // namespace tiercel
