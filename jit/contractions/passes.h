// From a trace's matrix products and convolutions to Loop IR. Nothing here knows a target.
#pragma once

#include <map>

#include "jit/loop_ir.h"
#include "jit/policy.h"

namespace tiercel {

inline bool is_at_most(const Sym& extent, int64_t limit) {
  return extent.is_constant() && extent.constant_term() <= limit;
}
inline bool is_few(const Sym& extent) { return is_at_most(extent, policy::kMostVectors); }

bool is_contraction(const TraceNode& node);

bool is_depthwise(const TraceNode& convolution);

// Before inlining. Turns what suits no tiles into ordinary nodes, and lets products read through copies and
// conversions.
void prepare_contractions(Trace& trace);
// Part of that. The convolution is not yet in the sequence.
void use_winograd_if_faster(Trace& trace, int id);

// Each contraction, by the node that it writes: its own, or that of the Map which has become its epilogue.
std::map<int, Contraction> find_contractions(const Trace& trace);

void fuse_attention(const Trace& trace, std::vector<Step>& steps);

// Whether the expression needs only 32-bit lanes.
bool is_narrow(const Expr& x);
// Whether a load's address moves by this much with each step of an axis.
bool steps_by(const Expr& load, const Axis& axis, int64_t step);

// Where a convolution's tap reads, for an index of its result. Outside the input that gives 0.
Expr convolved_element(const TraceNode& convolution, const Index& result, const Sym& channel, const Index& tap);
Expr element_of(const Window& window, const Index& index);
// `place` counts from the start of the padding.
Expr padded_element(const Window& image, Index place, const std::vector<int64_t>& padding);

}  // namespace tiercel
