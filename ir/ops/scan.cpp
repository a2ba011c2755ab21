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

// Each round joins every element's stretch with the one before it, so stretches double.
Arg running_logsumexp(Builder& b, const Args& a) {
  const TensorRef& x = a.self();
  require_float(x);
  const int dim = wrap_dim(a["dim"], x.rank());
  TensorRef sums = copy_of(b, x, compute_type(x.dtype));
  for (int round = 0, rounds = x.rank() == 0 ? 0 : doublings_to(x.sizes[dim]); round < rounds; ++round) {
    sums = b.map(sums.dtype, {x.sizes}, [&](const Index& i) {
      const Sym earlier = i[dim] - (int64_t{1} << round);
      const Expr exists = nonnegative(earlier);
      return select(exists, log_add_exp(b.load(sums, with(i, dim, earlier), exists), b.load(sums, i)), b.load(sums, i));
    });
  }
  return convert(b, sums, x.dtype);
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
  table.define("logcumsumexp(Tensor self, int dim)", running_logsumexp);
}

}  // namespace tiercel
