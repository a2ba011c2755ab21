// Convolution in one to three dimensions.
#include <algorithm>

#include "ir/ops/families.h"
#include "ir/ops/matmul.h"
#include "ir/ops/shapes.h"

namespace tiercel {
namespace {

struct Convolution {
  Routine how;
  bool transposed = false;
  std::vector<int64_t> output_padding;
};

Convolution read_settings(const Args& a, size_t dims) {
  const auto per_dim = [&](std::string_view name, int64_t least) {
    const std::vector<int64_t> values = a[name].is_none() ? std::vector<int64_t>(dims) : a[name].integers(dims);
    if (values.size() != dims || std::ranges::min(values) < least) {
      fail("{} must be {} values of at least {}, but is {}", name, dims, least, describe(a[name].syms()));
    }
    return values;
  };
  return {{.kind = Routine::Kind::Convolution,
           .stride = per_dim("stride", 1),
           .padding = per_dim("padding", 0),
           .dilation = per_dim("dilation", 1),
           .groups = a["groups"].integer()},
          a["transposed"].flag(),
          per_dim("output_padding", 0)};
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

bool has_small_planes(const TensorRef& x, const Sizes& result, const Routine& how) {
  Sym reach = span_of({subrange(x.sizes, 2, x.rank()), subrange(x.strides, 2, x.rank())});
  for (size_t d = 0; d < how.stride.size(); ++d)
    reach = reach + x.strides[d + 2] * (2 * how.padding[d] + how.stride[d]);
  return reach < INT32_MAX / 4 && product(subrange(x.sizes, 2, x.rank())) < kSmallIndex &&
         product(subrange(result, 2, x.rank())) < kSmallIndex;
}

// One product gives what each input place sends through each tap, and each result then gathers its shares.
TensorRef transposed_by_product(Builder& b, const TensorRef& x, const TensorRef& weight, const Routine& how,
                                const Geometry& result) {
  const Sizes plane = subrange(x.sizes, 2, x.rank());
  const Sizes filter = subrange(weight.sizes, 2, weight.rank());
  const Sym inputs = x.sizes[1] / how.groups;
  const Sym& outputs = weight.sizes[1];
  const TensorRef shares =
      matmul_unrounded(b, transpose(b, reshape(b, weight, {how.groups, inputs, outputs * product(filter)}), 1, 2),
                       reshape(b, x, {x.sizes[0], how.groups, inputs, product(plane)}));
  // Without dilation, only one tap in each stride reaches a given result.
  Sizes window = filter;
  for (size_t d = 0; d < window.size(); ++d)
    window[d] = how.dilation[d] == 1 ? ceil_div(filter[d], how.stride[d]) : filter[d];
  return b.reduce(Combine::Sum, x.dtype, result, window, [&](const Index& i, const Index& k) {
    Index tap;
    Index source;
    Expr inside = boolean(true);
    for (size_t d = 0; d < window.size(); ++d) {
      const Sym padded = i[d + 2] + how.padding[d];
      const bool skips = how.dilation[d] == 1;
      tap.push_back(skips ? padded % how.stride[d] + k[d] * how.stride[d] : k[d]);
      const Sym start = padded - tap.back() * how.dilation[d];
      source.push_back(start / how.stride[d]);
      inside = inside & in_range(source.back(), plane[d]) &
               nonnegative(skips ? filter[d] - 1 - tap.back() : -(start % how.stride[d]));
    }
    const Sym row = i[1] % outputs * product(filter) + dot(tap, contiguous_strides(filter));
    return b.load(shares, {i[0], i[1] / outputs, row, dot(source, contiguous_strides(plane))}, inside);
  });
}

// For the dtypes that the routine lacks.
TensorRef as_reduction(Builder& b, const TensorRef& x, const TensorRef& weight, const Routine& how,
                       const Geometry& result) {
  const Sym& inputs = weight.sizes[1];
  const Sym outputs = result.sizes[1] / how.groups;
  return b.reduce(Combine::Sum, x.dtype, result, subrange(weight.sizes, 1, weight.rank()),
                  [&](const Index& i, const Index& k) {
                    Index source = {i[0], i[1] / outputs * inputs + k[0]};
                    Expr inside = boolean(true);
                    for (size_t d = 0; d < how.stride.size(); ++d) {
                      source.push_back(i[d + 2] * how.stride[d] + k[d + 1] * how.dilation[d] - how.padding[d]);
                      inside = inside & in_range(source.back(), x.sizes[d + 2]);
                    }
                    return b.load(x, source, inside) * b.load(weight, inserted(k, 0, i[1]));
                  });
}

TensorRef sums_of(Builder& b, const TensorRef& x, const TensorRef& weight, const Convolution& c,
                  const Geometry& result) {
  if (x.empty() || weight.empty()) return zeros(b, x.dtype, result);
  if (c.transposed) return transposed_by_product(b, x, weight, c.how, result);
  return x.dtype == DType::Float32 ? b.call(c.how, x.dtype, result, {x, weight})
                                   : as_reduction(b, x, weight, c.how, result);
}

TensorRef convolve(Builder& b, const TensorRef& x, const Args& a) {
  const TensorRef& weight = a["weight"].tensor();
  if (weight.rank() < 3 || weight.rank() > 5 || x.rank() != weight.rank()) {
    fail("an input of sizes {} does not fit a weight of sizes {}", describe(x.sizes), describe(weight.sizes));
  }
  require_same_dtype(x, weight);
  if (x.dtype == DType::Bool) fail("convolution is not defined for bool");
  Convolution c = read_settings(a, weight.rank() - 2);
  Geometry geometry{output_sizes(x, weight, c)};
  c.how.has_small_planes = has_small_planes(x, geometry.sizes, c.how);
  const bool follows_format = x.rank() == 4 || (is_float(x.dtype) && x.dtype != DType::Float64);
  const bool channels_last = follows_format && (suggests_channels_last(x) || suggests_channels_last(weight));
  geometry.strides = channels_last ? channels_last_strides(geometry.sizes) : contiguous_strides(geometry.sizes);
  const DType type = is_float(x.dtype) ? compute_type(x.dtype) : x.dtype;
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

}  // namespace

void define_convolution_ops(OpTable& table) {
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
