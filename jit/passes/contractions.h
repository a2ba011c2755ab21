// Reading and rewriting a trace's matrix products and convolutions. Nothing here knows a target.
#pragma once

#include "ir/trace/loops.h"
#include "jit/policy.h"

namespace tiercel {

inline bool is_at_most(const Sym& extent, int64_t limit) {
  return extent.is_constant() && extent.constant_term() <= limit;
}
inline bool is_few(const Sym& extent) { return is_at_most(extent, policy::kMostVectors); }

bool is_contraction(const TraceNode& node);

inline const routine::Convolution& sliding_of(const TraceNode& convolution) {
  return std::get<routine::Convolution>(convolution.routine);
}
bool is_depthwise(const TraceNode& convolution);
// Whether its taps are read from one copy of the image, and not from a copy each.
bool suits_strips(const TraceNode& convolution);

// Before inlining. Turns what suits no tiles into ordinary nodes, and lets products read through copies and
// conversions. With `multiplies_pairs`, the target multiplies bfloat16s as they are, two levels of the depth at a time.
void prepare_contractions(Trace& trace, bool multiplies_pairs);
// Parts of that, for a node that is not yet in the sequence.
void make_product_of_filter_gradient(Trace& trace, int id);
void split_product(Trace& trace, int id);
void split_convolution(Trace& trace, int id);
using Factors = std::function<std::pair<Expr, Expr>(const Index& result, const Index& window)>;
void make_sum_of_products(TraceNode& node, const Sizes& window, const Factors& factors);
// In row-major order.
TraceNode dense_node(TraceNode::Kind kind, DType dtype, const Sizes& sizes, const Sites& origin);
Window add_copy(Trace& trace, const Window& window, const Sites& origin);
// Whether a step along either of the last two dimensions is always the same step in memory.
bool is_strided(const Trace& trace, const Window& window);

// Of a formula that decodes weights, the load of their codes. Of any other, a load that varies with the most axes.
Expr principal_load(const Expr& x);
// Whether a load's address moves by this much with each step of an axis.
bool steps_by(const Expr& load, const Axis& axis, int64_t step);

// Where a convolution's tap reads, for an index of its result. Outside the input that gives 0.
Expr convolved_element(const TraceNode& convolution, const Index& result, const Sym& channel, const Index& tap);
Expr element_of(const Window& window, const Index& index);
// Zero outside the image. It loads the nearest element, which suits channels in lanes: they need no mask.
Expr element_or_zero(const Window& image, Index place);
// `place` counts from the start of the padding.
Expr padded_element(const Window& image, Index place, const std::vector<int64_t>& padding);

}  // namespace tiercel
