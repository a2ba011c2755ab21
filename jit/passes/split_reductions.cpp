#include <algorithm>
#include <utility>

#include "ir/trace/loops.h"
#include "jit/passes/trace_passes.h"
#include "jit/policy.h"

namespace tiercel {
namespace {

// From the axis `first` on, outermost in memory first.
std::vector<Axis> ordered_axes(const Trace& trace, const TraceNode& node, size_t first) {
  std::vector<Axis> axes = axes_of(node.extents, first, node.extents.size());
  const Expr addressed = addressing(trace)(node.body);
  order_axes(axes, {&addressed, 1});
  return axes;
}

bool goes_down_columns(const Trace& trace, const TraceNode& node) {
  return ordered_axes(trace, node, 0).back().id < std::ssize(node.sizes);
}

// The reduced axis to cut: the outermost in memory that is long enough, or else the longest.
Axis axis_to_cut(const Trace& trace, const TraceNode& node, int64_t most_parts) {
  const std::vector<Axis> axes = ordered_axes(trace, node, node.sizes.size());
  return *std::ranges::max_element(axes, {}, [&](const Axis& axis) { return std::min(trips_of(axis), most_parts); });
}

// Returns the node of partial results, whose first dimension counts the parts.
TraceNode split(const Trace& trace, TraceNode& node, int partial_id, int64_t most_parts) {
  const Axis cut = axis_to_cut(trace, node, most_parts);
  // Parts of an innermost axis start on a whole vector.
  const int64_t grain = trips_of(cut) >= policy::kLeastSplitReduction ? 64 : 1;
  const Sym length = ceil_div(cut.extent, most_parts * grain) * grain;
  const Sym parts = ceil_div(cut.extent, length);
  const Sym part = Sym::var(0, parts);

  TraceNode partial = node;
  partial.dtype = node.body->type;
  partial.sizes.insert(partial.sizes.begin(), parts);
  for (int& dim : partial.order) ++dim;
  partial.order.insert(partial.order.begin(), 0);
  partial.extents[cut.id] = min(length, cut.extent - part * length);
  partial.extents.insert(partial.extents.begin(), parts);
  const Index vars = loop_vars(partial.extents);
  Rewriter shift;
  for (int var = 0; var < std::ssize(node.extents); ++var) shift.vars[var] = vars[var + 1];
  shift.vars[cut.id] = part * length + vars[cut.id + 1];
  partial.body = shift(node.body);

  node.extents = node.sizes;
  node.extents.push_back(parts);
  Index coords = loop_vars(node.extents);
  std::rotate(coords.begin(), coords.end() - 1, coords.end());
  node.body = load(partial_id, partial.dtype, coords);
  return partial;
}

}  // namespace

void split_long_reductions(Trace& trace, ReductionParts parts_for) {
  for (const int id : std::exchange(trace.sequence, {})) {
    TraceNode& node = trace.nodes[id];
    if (node.kind == TraceNode::Kind::Reduce && node.numel().is_constant()) {
      const int64_t results = node.numel().hint(), length = product(node.extents).hint() / results;
      const int64_t parts =
          length < policy::kLeastSplitColumn ? 1 : parts_for(results, length, goes_down_columns(trace, node));
      if (parts > 1) trace.add(split(trace, node, static_cast<int>(trace.nodes.size()), parts));
    }
    trace.sequence.push_back(id);
  }
}

}  // namespace tiercel
