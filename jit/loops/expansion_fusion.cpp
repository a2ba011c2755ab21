// Finds a convolution and the depthwise one that follows it, as in an inverted residual.
#include <algorithm>

#include "jit/loops/matching.h"
#include "jit/passes/writes.h"
#include "jit/policy.h"

namespace tiercel {
namespace {

bool has_known_planes(const TraceNode& node) {
  return node.sizes.size() == 4 && std::ranges::all_of(std::span(node.sizes).subspan(1), &Sym::is_constant);
}

// Whether the depthwise one reads the dense one's result as it was written, channel for channel.
bool are_joined(const Trace& trace, const Contraction& dense, const Contraction& depthwise) {
  const TraceNode &first = trace.nodes[dense.node], &between = trace.nodes[dense.destination->id];
  const TraceNode& second = trace.nodes[depthwise.node];
  if (!first.calls<routine::Convolution>() || sliding_of(first).groups != 1 || dense.strips ||
      !has_known_planes(first) || !has_known_planes(second) || !product(second.windows[1].sizes).is_constant() ||
      !dense.depth.extent.is_constant() || !dense.taps.extent.is_constant())
    return false;
  const Sym place = (loop_vars(first.sizes).front() * dense.row.extent + var_of(dense.row)) * dense.column.extent +
                    var_of(dense.column);
  bool is_read_elsewhere = false;
  for_each_load(std::array{depthwise.left, depthwise.epilogue},
                [&](const Expr& load) { is_read_elsewhere = is_read_elsewhere || load->id == dense.destination->id; });
  return !is_read_elsewhere && between.dtype == dense.type && depthwise.type == dense.type &&
         same(between.sizes, first.sizes) && same(second.windows[0].sizes, first.sizes) &&
         same(second.sizes[1], first.sizes[1]) && same(dense.destination->coords.front(), place) &&
         same(second.windows[0].element->coords, loop_vars(first.sizes));
}

// As few bands as keep the packed image in the cache. Neighbours both make the lines that they share, which must cost
// less than a trip through memory.
std::optional<Expansion> in_bands(const Trace& trace, const Contraction& dense, const Contraction& depthwise) {
  const TraceNode& node = trace.nodes[depthwise.node];
  const routine::Convolution& how = sliding_of(node);
  const auto sliding = [&](int dim) {
    return Expansion::Sliding{node.windows[0].sizes[dim + 2].hint(), node.windows[1].sizes[dim + 2].hint(),
                              how.stride[dim], how.padding[dim], how.dilation[dim]};
  };
  const int64_t lines = node.sizes[2].hint(), depth = (dense.depth.extent * dense.taps.extent).hint();
  Expansion fused{dense, depthwise, sliding(0), sliding(1), lines};
  if (depth > policy::kMostDepth || dense.column.extent.hint() <= policy::kMostSweptVectors ||
      fused.down.padding > fused.down.extent || fused.across.stride > 2)
    return std::nullopt;
  const int64_t line_bytes = fused.across.extent * (depth + policy::kTallestTile) * size_of(dense.type);
  for (int64_t bands = 1; bands <= lines; bands *= 2) {
    fused.band_height = ceil_div(lines, bands).hint();
    if (fused.lines_made() * line_bytes > policy::kBandBytes) continue;
    const int64_t repeated = ceil_div(lines, fused.band_height).hint() * fused.lines_made() - fused.down.extent;
    return repeated * depth <= policy::kMostRepeatedProducts * fused.down.extent ? std::optional(fused) : std::nullopt;
  }
  return std::nullopt;
}

}  // namespace

void fuse_expansions(const Trace& trace, std::vector<Step>& steps) {
  const std::vector<bool> pinned = trace.pinned();
  const Writes writes(trace);
  const std::vector<std::vector<size_t>> readers = readers_of(trace, steps);
  std::vector<bool> gone(steps.size());
  for (size_t place = 0; place < steps.size(); ++place) {
    const auto* dense = std::get_if<Contraction>(&steps[place]);
    if (!dense || dense->is_depthwise) continue;
    const int between = dense->destination->id;
    if (pinned[between] || readers[between].size() != 1) continue;
    Step& reader = steps[readers[between].front()];
    const auto* depthwise = std::get_if<Contraction>(&reader);
    if (!depthwise || !depthwise->is_depthwise || !are_joined(trace, *dense, *depthwise) ||
        writes.any_between(dense->prologue.value_or(dense->node), depthwise->destination->id))
      continue;
    if (std::optional<Expansion> fused = in_bands(trace, *dense, *depthwise)) {
      reader = *std::move(fused);
      gone[place] = true;
    }
  }
  std::erase_if(steps, [&](const Step& step) { return gone[&step - steps.data()]; });
}

}  // namespace tiercel
