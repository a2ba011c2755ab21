#include "jit/passes/contractions.h"

#include <algorithm>
#include <bit>

#include "ir/ops/shapes.h"

namespace tiercel {

using Kind = TraceNode::Kind;

bool is_contraction(const TraceNode& node) {
  const auto* convolution = node.calls<routine::Convolution>();
  if (convolution) return !convolution->is_filter_gradient;
  return node.calls<routine::MatMul>() || node.calls<routine::DecodedMatMul>() ||
         node.calls<routine::QuantizedMatMul>();
}

Expr principal_load(const Expr& x) {
  if (x->op == ScalarOp::Load) return x;
  const auto rank = [](const Expr& load) {
    return std::tuple(std::popcount(load->vars), is_integer(load->storage), !divides_a_var(load->coords.front()));
  };
  Expr best;
  for_each_load({&x, 1}, [&](const Expr& load) { best = best && rank(best) >= rank(load) ? best : load; });
  return best ? best : x;
}

bool is_depthwise(const TraceNode& convolution) {
  return convolution.windows[1].sizes[1].is(1) && sliding_of(convolution).groups > 1;
}

bool suits_strips(const TraceNode& convolution) {
  const routine::Convolution& how = sliding_of(convolution);
  const Sizes& weight = convolution.windows[1].sizes;
  const int dims = static_cast<int>(how.stride.size()), first = std::max(dims - 2, 0);
  const Sym taps = product(subrange(weight, first + 2, dims + 2));
  if (is_depthwise(convolution) || !product(weight).is_constant() || taps.is(1) ||
      taps.hint() > policy::kMostStripTaps || weight.back().hint() > policy::kMostStripTapsAcross ||
      how.stride[first] != 1 || how.stride.back() != 1)
    return false;
  // Lanes run on from one line to the next, through the padding between them. A line may also be whole vectors.
  const int64_t places = convolution.sizes.back().hint(), reach = (weight.back().hint() - 1) * how.dilation.back();
  const int64_t below = dims > 1 ? (weight.end()[-2].hint() - 1) * how.dilation[first] : 0;
  const int64_t gap = std::min(reach - std::min(how.padding.back(), reach), -places & 15);
  const int64_t filters = weight[0].hint() / how.groups;
  const double wasted = static_cast<double>(gap * filters) / static_cast<double>(places);
  return reach <= policy::kWidestStrip && below <= policy::kMostStripTaps && wasted <= policy::kWastedProductsPerCopy;
}

bool steps_by(const Expr& load, const Axis& axis, int64_t step) {
  if (load->op != ScalarOp::Load) return false;  // a window that lies wholly in the padding
  const std::optional<Sym> found = coefficient_of(load->coords.front(), axis.id);
  return found && found->is(step);
}

Expr element_of(const Window& window, const Index& index) { return at_index(index)(window.element); }

Expr element_or_zero(const Window& image, Index place) {
  Expr inside = boolean(true);
  for (size_t dim = 2; dim < place.size(); ++dim) {
    inside = inside & in_range(place[dim], image.sizes[dim]);
    place[dim] = max(min(place[dim], image.sizes[dim] - 1), 0);
  }
  return select(inside, element_of(image, place), 0);
}

Expr padded_element(const Window& image, Index place, const std::vector<int64_t>& padding) {
  Expr inside = boolean(true);
  for (size_t d = 0; d < padding.size(); ++d) {
    place[d + 2] = place[d + 2] - padding[d];
    if (padding[d] > 0) inside = inside & in_range(place[d + 2], image.sizes[d + 2]);
  }
  const Expr element = element_of(image, place);
  return load(element->id, element->storage, element->coords, inside);
}

Expr convolved_element(const TraceNode& convolution, const Index& result, const Sym& channel, const Index& tap) {
  const routine::Convolution& how = sliding_of(convolution);
  const Sym group = result[1] / (convolution.sizes[1] / how.groups);
  Index source = {result[0], group * convolution.windows[1].sizes[1] + channel};
  for (size_t d = 0; d < tap.size(); ++d) source.push_back(result[d + 2] * how.stride[d] + tap[d] * how.dilation[d]);
  return padded_element(convolution.windows[0], source, how.padding);
}

void make_sum_of_products(TraceNode& node, const Sizes& window, const Factors& factors) {
  const Sym count = product(window);
  const int rank = static_cast<int>(node.sizes.size());
  if (is_at_most(count, policy::kMostUnrolledWindow)) {
    Expr sum = constant(node.dtype, 0);
    for (int64_t step = 0; step < count.constant_term(); ++step) {
      const auto [x, y] = factors(loop_vars(node.sizes), unflatten(step, window));
      sum = fma(x, y, sum);
    }
    node.kind = Kind::Map;
    node.body = sum;
  } else {
    node.extents = concatenated(node.sizes, window);
    const Index vars = loop_vars(node.extents);
    const auto [x, y] = factors(subrange(vars, 0, rank), subrange(vars, rank, static_cast<int>(vars.size())));
    node.kind = Kind::Reduce;
    node.combine = Combine::Sum;
    node.body = x * y;
  }
  node.windows.clear();
}

TraceNode dense_node(Kind kind, DType dtype, const Sizes& sizes, const Sites& origin) {
  return {.kind = kind,
          .dtype = dtype,
          .sizes = sizes,
          .order = row_major_order(static_cast<int>(sizes.size())),
          .origin = origin,
          .extents = sizes};
}

Window add_copy(Trace& trace, const Window& window, const Sites& origin) {
  const DType dtype = window.element->op == ScalarOp::Load ? window.element->storage : window.element->type;
  TraceNode copy = dense_node(Kind::Map, dtype, window.sizes, origin);
  copy.body = window.element;
  return {window.sizes, load(trace.add(std::move(copy)), dtype, loop_vars(window.sizes))};
}

bool is_strided(const Trace& trace, const Window& window) {
  const Expr addressed = addressing(trace)(window.element);
  return std::ranges::all_of(axes_of(window.sizes, window.sizes.size() - 2, window.sizes.size()),
                             [&](const Axis& axis) {
                               const std::optional<Sym> step = coefficient_of(addressed->coords.front(), axis.id);
                               return step && step->vars() == 0;
                             });
}

}  // namespace tiercel
