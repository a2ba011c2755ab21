// Passes over a trace. None changes a bit of any result, drops a check that can fail, or makes two tensors that the
// caller can tell apart share memory.
#pragma once

#include <functional>

#include "ir/trace/trace.h"

namespace tiercel {

// Fills `out` with a node's elements. Everything that the node reads is a Constant.
using NodeEvaluator = std::function<void(const Trace& trace, int id, std::byte* out)>;

// Computes, once, the small nodes that depend on no input and no symbol, and drops the checks that pass on them.
// An output stays a node of its own that copies from the constant, so the caller gets a fresh one on each call.
void fold_constants(Trace& trace, const NodeEvaluator& evaluate_node);

void eliminate_common_subexpressions(Trace& trace);
void eliminate_dead_code(Trace& trace);

}  // namespace tiercel
