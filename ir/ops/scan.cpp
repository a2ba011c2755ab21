// Running sums, products and extremes.
#include "ir/ops/elementwise.h"
#include "ir/ops/families.h"
#include "ir/ops/reducer.h"
#include "ir/ops/shapes.h"

namespace tiercel {
namespace {

OpBody running(Combine combine) {
  return [combine](Builder& b, const Args& a) -> Arg {
    const TensorRef& x = a.self();
    const DType dtype = accumulation_dtype(a);
    if (dtype == DType::Bool) fail("it is not defined for bool");
    // As in eager, float32 accumulates in float64. The CPU's tiers do that themselves.
    const DType carried = dtype == DType::Float32 && b.device().is_gpu() ? DType::Float64 : dtype;
    return convert(b, b.scan(combine, carried, x.sizes, wrap_dim(a["dim"], x.rank()), elements_as(b, x, dtype)), dtype);
  };
}

// The place is that of the last NaN so far, or else of the last extreme.
OpBody running_extreme(Combine combine) {
  return [combine](Builder& b, const Args& a) -> Arg {
    const TensorRef& x = a.self();
    const int dim = wrap_dim(a["dim"], x.rank());
    const TensorRef values = b.scan(combine, x.dtype, x.sizes, dim, elements_as(b, x, x.dtype));
    return Arg::List{values, b.scan(Combine::Max, DType::Int64, x.sizes, dim, [&](const Index& i) {
                       const Expr element = b.load(x, i);
                       return select(is_nan(element) | eq(element, b.load(values, i)), position(i.empty() ? 0 : i[dim]),
                                     0);
                     })};
  };
}

// The running values of neighbouring pairs are the odd elements', and each even element's is one step from there.
TensorRef running_logsumexp(Builder& b, const TensorRef& x, int dim, int rounds) {
  if (rounds == 0) return x;
  const Geometry halved{with(x.sizes, dim, ceil_div(x.sizes[dim], 2))};
  const auto joined = [&](const Index& i, const TensorRef& others, const Sym& place) {
    const Expr even = b.load(x, with(i, dim, 2 * i[dim])), exists = in_range(place, others.sizes[dim]);
    return select(exists, log_add_exp(even, b.load(others, with(i, dim, place), exists)), even);
  };
  const TensorRef pairs = b.map(x.dtype, halved, [&](const Index& i) { return joined(i, x, 2 * i[dim] + 1); });
  const TensorRef odd = running_logsumexp(b, pairs, dim, rounds - 1);
  const TensorRef even = b.map(x.dtype, halved, [&](const Index& i) { return joined(i, odd, i[dim] - 1); });
  return b.map(x.dtype, {x.sizes}, [&](const Index& i) {
    const Index half = with(i, dim, i[dim] / 2);
    return select(nonnegative(i[dim] % 2 - 1), b.load(odd, half), b.load(even, half));
  });
}

Arg log_cumulative_sum_of_exps(Builder& b, const Args& a) {
  const TensorRef& x = a.self();
  require_float(x);
  const int dim = wrap_dim(a["dim"], x.rank());
  const int rounds = x.rank() == 0 ? 0 : doublings_to(x.sizes[dim]);
  return convert(b, running_logsumexp(b, copy_of(b, x, compute_type(x.dtype)), dim, rounds), x.dtype);
}

}  // namespace

void define_scan_ops(OpTable& table) {
  for (const Combine combine : {Combine::Sum, Combine::Product}) {
    const std::string_view name = combine == Combine::Sum ? "cumsum" : "cumprod";
    const std::string_view arguments = "self, int dim, *, ScalarType? dtype=None";
    table.define(fmt::format("{}(Tensor {})", name, arguments), running(combine));
    table.define_inplace(fmt::format("{}_(Tensor(a!) {})", name, arguments), [combine](Builder& b, const Args& a) {
      if (a["dtype"].dtype_or(a.self().dtype) != a.self().dtype) fail("the dtype must be the tensor's own");
      return running(combine)(b, a);
    });
  }
  table.define("cummax(Tensor self, int dim)", running_extreme(Combine::Max));
  table.define("cummin(Tensor self, int dim)", running_extreme(Combine::Min));
  table.define("logcumsumexp(Tensor self, int dim)", log_cumulative_sum_of_exps);
}

}  // namespace tiercel
