// Convolution in one to three dimensions, and its gradients.
#include <algorithm>

#include "ir/ops/families.h"
#include "ir/ops/matmul.h"
#include "ir/ops/shapes.h"
#include "ir/ops/transposed_convolution.h"

namespace tiercel {
namespace {

using Sliding = routine::Convolution;

struct Convolution {
  Sliding how;
  bool transposed = false;
  std::vector<int64_t> output_padding;
};

Convolution read_settings(const Args& a, size_t dims) {
  const auto per_dim = [&](std::string_view name, int64_t least) {
    const std::vector<int64_t> values = a[name].is_none() ? std::vector<int64_t>(dims) : a[name].integers(dims);
    if (values.size() != dims || std::ranges::min(values) < least) {
      fail("{} must be {} values of at least {}, but is {}", name, dims, least, describe(a[name].syms()));
    }
    // Routines compute with them as plain numbers.
    if (std::ranges::max(values) > INT32_MAX) throw Unsupported(fmt::format("a {} of 2**31 or more", name));
    return values;
  };
  return {Sliding{.stride = per_dim("stride", 1),
                  .padding = per_dim("padding", 0),
                  .dilation = per_dim("dilation", 1),
                  .groups = a["groups"].integer()},
          a["transposed"].flag(), per_dim("output_padding", 0)};
}

Sizes output_sizes(const TensorRef& x, const TensorRef& weight, const Convolution& c) {
  const int64_t groups = c.how.groups;
  if (groups <= 0 || weight.sizes[0] % groups != 0 ||
      x.sizes[1] != (c.transposed ? weight.sizes[0] : weight.sizes[1] * groups)) {
    fail("an input of sizes {} does not fit a weight of sizes {} in {} groups", describe(x.sizes),
         describe(weight.sizes), groups);
  }
  Sizes sizes = {x.sizes[0], c.transposed ? weight.sizes[1] * groups : weight.sizes[0]};
  for (size_t d = 0; d < c.how.stride.size(); ++d) {
    const Sym reach = (weight.sizes[d + 2] - 1) * c.how.dilation[d] + 1 - 2 * c.how.padding[d];
    const Sym& size = x.sizes[d + 2];
    sizes.push_back(c.transposed ? (size - 1) * c.how.stride[d] + reach + c.output_padding[d]
                                 : (size - reach) / c.how.stride[d] + 1);
    if (sizes.back() < 1)
      fail("a weight of sizes {} is too large for an input of sizes {}", describe(weight.sizes), describe(x.sizes));
  }
  return sizes;
}

bool has_small_planes(const TensorRef& x, const Sizes& result, const Sliding& how) {
  Sym reach = span_of({subrange(x.sizes, 2, x.rank()), subrange(x.strides, 2, x.rank())});
  for (size_t d = 0; d < how.stride.size(); ++d)
    reach = reach + x.strides[d + 2] * (2 * how.padding[d] + how.stride[d]);
  return reach < INT32_MAX / 4 && product(subrange(x.sizes, 2, x.rank())) < kSmallIndex &&
         product(subrange(result, 2, x.rank())) < kSmallIndex;
}

// What a tap meets for an element of the result. `channel` counts within that element's group.
Expr under_tap(Builder& b, const TensorRef& x, const Sliding& how, const Index& result, const Sym& outputs,
               const Sym& channel, const Index& tap) {
  Index source = {result[0], result[1] / (outputs / how.groups) * (x.sizes[1] / how.groups) + channel};
  Expr inside = boolean(true);
  for (size_t d = 0; d < tap.size(); ++d) {
    source.push_back(result[d + 2] * how.stride[d] + tap[d] * how.dilation[d] - how.padding[d]);
    inside = inside & in_range(source.back(), x.sizes[d + 2]);
  }
  return b.load(x, source, inside);
}

// For the dtypes that cuDNN lacks.
TensorRef as_reduction(Builder& b, const TensorRef& x, const TensorRef& weight, const Sliding& how,
                       const Geometry& result) {
  return b.reduce(
      Combine::Sum, x.dtype, result, subrange(weight.sizes, 1, weight.rank()), [&](const Index& i, const Index& k) {
        return under_tap(b, x, how, i, result.sizes[1], k[0], without(k, 0)) * b.load(weight, inserted(k, 0, i[1]));
      });
}

// cuDNN gets contiguous tensors, for which it has every dtype and rank.
TensorRef by_cudnn(Builder& b, const Sliding& how, const TensorRef& x, const TensorRef& y, const Geometry& result) {
  const auto packed = [&](const TensorRef& each) { return is_contiguous(each) ? each : copy_of(b, each, each.dtype); };
  const TensorRef sums = b.call(how, x.dtype, {result.sizes}, {packed(x), packed(y)});
  return result.strides.empty() || is_contiguous(result) ? sums : copy_of(b, sums, x.dtype, result.strides);
}

TensorRef sums_of(Builder& b, const TensorRef& x, const TensorRef& weight, const Convolution& c,
                  const Geometry& result) {
  if (x.empty() || weight.empty()) return zeros(b, x.dtype, result);
  if (c.transposed) {
    return convolve_transposed(b, x, weight, c.how, c.output_padding, result,
                               [&](const TensorRef& filter, const Sliding& how) {
                                 return sums_of(b, x, filter, {how}, {output_sizes(x, filter, {how})});
                               });
  }
  if (b.device().is_gpu())
    return is_float(x.dtype) ? by_cudnn(b, c.how, x, weight, result) : as_reduction(b, x, weight, c.how, result);
  Sliding how = c.how;
  how.has_small_planes = has_small_planes(x, result.sizes, how);
  return b.call(how, x.dtype, result, {x, weight});
}

Convolution checked_settings(const Builder& b, const TensorRef& x, const TensorRef& weight, const Args& a) {
  b.require_libraries();
  if (weight.rank() < 3 || weight.rank() > 5 || x.rank() != weight.rank())
    fail("an input of sizes {} does not fit a weight of sizes {}", describe(x.sizes), describe(weight.sizes));
  require_same_dtype(x, weight);
  if (x.dtype == DType::Bool) fail("convolution is not defined for bool");
  if (a["transposed"].flag() && x.dtype != DType::Int64) require_float(x);
  return read_settings(a, weight.rank() - 2);
}

Geometry in_format_of(const TensorRef& x, const TensorRef& weight, const Sizes& sizes) {
  const bool follows_format = x.rank() == 4 || (is_float(x.dtype) && x.dtype != DType::Float64);
  const bool channels_last = follows_format && (suggests_channels_last(x) || suggests_channels_last(weight));
  return {sizes, channels_last ? channels_last_strides(sizes) : contiguous_strides(sizes)};
}

TensorRef convolve(Builder& b, const TensorRef& x, const Args& a) {
  const TensorRef& weight = a["weight"].tensor();
  const Convolution c = checked_settings(b, x, weight, a);
  const Geometry geometry = in_format_of(x, weight, output_sizes(x, weight, c));
  // Eager gives an image with no channels a result with none.
  if (x.sizes[1] == 0 && !c.transposed) return zeros(b, x.dtype, {with(geometry.sizes, 1, 0)});
  const DType type = operand_type(b, x.dtype);
  const TensorRef input = convert(b, x, type);
  const TensorRef filter = convert(b, weight, type);
  const TensorRef sums = sums_of(b, input, filter, c, geometry);
  if (a["bias"].is_none()) return convert(b, sums, x.dtype);
  const TensorRef& bias = a["bias"].tensor();
  require_same_dtype(x, bias);
  if (!equal(bias.sizes, Sizes{sums.sizes[1]}))
    fail("the bias must have {} elements, but has sizes {}", sums.sizes[1].hint(), describe(bias.sizes));
  return b.map(x.dtype, geometry, [&](const Index& i) { return b.load(sums, i) + b.load(bias, {i[1]}); });
}

// The convolution that runs the other way.
TensorRef input_gradient(Builder& b, const TensorRef& g, const TensorRef& weight, const Convolution& c,
                         const Geometry& input) {
  Convolution back{c.how, !c.transposed};
  for (const int64_t stride : c.how.stride) back.output_padding.push_back(stride - 1);
  if (!c.transposed) return sums_of(b, g, weight, back, input);
  // An output padding as long as the stride makes more results than there were inputs.
  const TensorRef all = sums_of(b, g, weight, back, {output_sizes(g, weight, back)});
  return b.map(g.dtype, input, [&](const Index& i) { return b.load(all, i); });
}

TensorRef filter_gradient(Builder& b, const TensorRef& x, const TensorRef& g, Sliding how, const Geometry& weight) {
  const bool is_depthwise = how.groups > 1 && weight.sizes[1] == 1;
  how.is_filter_gradient = true;
  if (b.device().is_gpu()) return by_cudnn(b, how, x, g, weight);
  if (!is_depthwise) return b.call(how, x.dtype, weight, {x, g});
  return b.reduce(Combine::Sum, x.dtype, weight, without(g.sizes, 1), [&](const Index& w, const Index& k) {
    const Index result = inserted(k, 1, w[0]);
    return under_tap(b, x, how, result, g.sizes[1], w[1], subrange(w, 2, g.rank())) * b.load(g, result);
  });
}

Arg convolution_backward(Builder& b, const Args& a) {
  const TensorRef& input = a["input"].tensor();
  const TensorRef& weight = a["weight"].tensor();
  const Convolution c = checked_settings(b, input, weight, a);
  const Arg::List& wanted = a["output_mask"].list();
  if (wanted.size() != 3) fail("output_mask must be three bools");
  require_float(input);
  require_same_dtype(input, a.self());
  require_sizes("the gradient", a.self(), output_sizes(input, weight, c));
  if (input.empty() || weight.empty()) throw Unsupported("the gradient of an empty convolution");
  const DType type = compute_type(input.dtype);
  const TensorRef g = convert(b, a.self(), type);
  Arg::List results(3);
  if (wanted[1].flag()) {
    const TensorRef x = convert(b, input, type);
    if (c.transposed && !equal(output_sizes(g, weight, {c.how}), x.sizes))
      throw Unsupported("an output padding as long as the stride");
    results[1] = filter_gradient(b, c.transposed ? g : x, c.transposed ? x : g, c.how,
                                 in_format_of(input, weight, weight.sizes));
  }
  if (wanted[2].flag()) {
    results[2] = b.reduce(Combine::Sum, type, {{g.sizes[1]}}, without(g.sizes, 1),
                          [&](const Index& i, const Index& k) { return b.load(g, inserted(k, 1, i[0])); });
  }
  // Last, so that it can fuse with what reads it.
  if (wanted[0].flag())
    results[0] = input_gradient(b, g, convert(b, weight, type), c, in_format_of(input, weight, input.sizes));
  for (Arg& result : results) result = result.is_none() ? result : convert(b, result.tensor(), input.dtype);
  return results;
}

}  // namespace

void define_convolution_ops(OpTable& table) {
  table.define(
      "convolution_backward(Tensor grad_output, Tensor input, Tensor weight, SymInt[]? bias_sizes, SymInt[] stride, "
      "SymInt[] padding, SymInt[] dilation, bool transposed, SymInt[] output_padding, SymInt groups, bool[3] "
      "output_mask)",
      convolution_backward);
  table.define(
      "convolution(Tensor input, Tensor weight, Tensor? bias, SymInt[] stride, SymInt[] padding, SymInt[] dilation, "
      "bool transposed, SymInt[] output_padding, SymInt groups)",
      [](Builder& b, const Args& a) -> Arg { return convolve(b, a.self(), a); });
  for (const int dims : {1, 2, 3}) {
    table.define(fmt::format("conv{0}d(Tensor input, Tensor weight, Tensor? bias=None, SymInt[{0}] stride=1, "
                             "SymInt[{0}] padding=0, SymInt[{0}] dilation=1, SymInt groups=1)",
                             dims),
                 [dims](Builder& b, const Args& a) -> Arg {
                   const int rank = a.self().rank();
                   if (rank == dims + 1) return select(b, convolve(b, unsqueeze(b, a.self(), 0), a), 0, 0);
                   if (rank != dims + 2) fail("expected {} or {} dimensions, but got {}", dims + 1, dims + 2, rank);
                   return convolve(b, a.self(), a);
                 });
  }
}

}  // namespace tiercel
