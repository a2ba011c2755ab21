#include <algorithm>

#include "ir/scalar/strides.h"
#include "ir/trace/loops.h"
#include "jit/passes/contractions.h"
#include "jit/passes/trace_passes.h"

namespace tiercel {
namespace {

using Kind = TraceNode::Kind;

bool is_convolution(const TraceNode& node) {
  return is_contraction(node) && node.calls<routine::Convolution>() != nullptr;
}

// The order in which a node walks through the first re-laid operand that spans all of its dimensions.
std::optional<std::vector<int>> order_of_operand(const Trace& trace, const TraceNode& node,
                                                 const std::vector<bool>& moved) {
  std::optional<std::vector<int>> order;
  for_each_load(node.roots(), [&](const Expr& load) {
    if (order || !moved[load->id]) return;
    const Sym address = dot(load->coords, trace.nodes[load->id].strides());
    Geometry walk{node.sizes};
    for (int dim = 0; dim < walk.rank(); ++dim) {
      const std::optional<Sym> step = coefficient_of(address, dim);
      if (!step || step->vars() != 0 || (step->is(0) && !node.sizes[dim].is(1))) return;
      walk.strides.emplace_back(std::abs(step->hint()));
    }
    order = order_by_stride(walk);
  });
  return order;
}

}  // namespace

void choose_layouts(Trace& trace) {
  // A view that merges dimensions is an address without divisions only in the recorded layout.
  std::vector<bool> fixed = trace.pinned();
  std::vector<bool> convolved(trace.nodes.size());
  for (const int id : trace.sequence) {
    const TraceNode& node = trace.nodes[id];
    for_each_load(node.roots(), [&](const Expr& load) {
      const bool feeds_convolution = is_convolution(node) && same(load, node.windows.front().element) &&
                                     same(load->coords, loop_vars(trace.nodes[load->id].sizes));
      if (feeds_convolution) convolved[load->id] = true;
      if (std::ranges::any_of(load->coords, divides_a_var) || (node.kind == Kind::Call && !feeds_convolution))
        fixed[load->id] = true;
    });
  }
  std::vector<bool> moved(trace.nodes.size());
  for (const int id : trace.sequence) {
    TraceNode& node = trace.nodes[id];
    if (fixed[id] || (node.kind != Kind::Map && node.kind != Kind::Reduce && !is_convolution(node))) continue;
    const std::optional<std::vector<int>> order = convolved[id] || is_convolution(node)
                                                      ? row_major_order(static_cast<int>(node.sizes.size()))
                                                      : order_of_operand(trace, node, moved);
    moved[id] = order && *order != node.order;
    node.order = order.value_or(node.order);
  }
}

}  // namespace tiercel
