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

// A convolution with one tap is a product over the channels. If those must leave last, they are best read so too.
void keep_channels_last(const Trace& trace, std::vector<bool>& fixed) {
  const std::vector<bool> pinned = trace.pinned();
  for (const int id : trace.sequence) {
    const TraceNode& node = trace.nodes[id];
    if (!pinned[id] || node.order.size() < 3 || node.order.back() != 1) continue;
    std::vector<int> sources = {id};
    for (const int read : node.reads()) sources.push_back(read);
    for (const int source : sources) {
      const TraceNode& maker = trace.nodes[source];
      if (is_convolution(maker) && product(std::span(maker.windows[1].sizes).subspan(2)).is(1))
        fixed[maker.windows.front().element->id] = true;
    }
  }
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
  keep_channels_last(trace, fixed);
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
