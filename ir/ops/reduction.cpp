// Reductions.
#include <cmath>

#include "ir/builder/state.h"
#include "ir/ops/elementwise.h"
#include "ir/ops/families.h"
#include "ir/ops/moments.h"
#include "ir/ops/shapes.h"

namespace tiercel {
namespace {

OpBody accumulate(Combine combine) {
  return [combine](Builder& b, const Args& a) -> Arg {
    const Reducer reducer(b, a.self().sizes, a["dim"]);
    const DType dtype = accumulation_dtype(a);
    return reducer.shaped(reducer.reduce(combine, dtype, elements_as(b, a.self(), dtype)), a["keepdim"].flag());
  };
}

Arg mean(Builder& b, const Args& a) {
  const DType dtype = a["dtype"].dtype_or(a.self().dtype);
  if (!is_float(dtype)) fail("the mean needs a floating-point dtype, but got {}", name_of(dtype));
  const Reducer reducer(b, a.self().sizes, a["dim"]);
  return reducer.shaped(reducer.mean(dtype, elements_as(b, a.self(), compute_type(dtype))), a["keepdim"].flag());
}

OpBody logical(Combine combine) {
  return [combine](Builder& b, const Args& a) -> Arg {
    const TensorRef& x = a.self();
    // Here an empty list names no dimension.
    const Reducer reducer(b, x.sizes, a["dim"].is_none() ? std::vector(x.rank(), true) : dim_flags(a["dim"], x.rank()));
    const TensorRef result = reducer.reduce(combine, DType::Bool, elements_as(b, x, DType::Bool));
    return reducer.shaped(x.dtype == DType::UInt8 ? convert(b, result, x.dtype) : result, a["keepdim"].flag());
  };
}

enum class Wanted { Value, Place, Both };

// The place is found by a second pass, which fuses with the first: the first NaN, or else the first extreme.
OpBody extreme(Combine combine, Wanted wanted) {
  return [=](Builder& b, const Args& a) -> Arg {
    const TensorRef& x = a.self();
    if (wanted == Wanted::Place && x.dtype == DType::Bool) fail("it is not defined for bool");
    const Reducer reducer(b, x.sizes, a["dim"]);
    if (reducer.count() == 0)
      fail(ErrorKind::Index, "cannot reduce a dimension of size 0 in sizes {}", describe(x.sizes));
    const bool keepdim = a["keepdim"].flag();
    const TensorRef value = reducer.reduce(combine, x.dtype, elements_as(b, x, x.dtype));
    if (wanted == Wanted::Value) return reducer.shaped(value, keepdim);
    const TensorRef place = reducer.reduce(Combine::Min, DType::Int64, [&](const Index& i) {
      const Expr element = b.load(x, i);
      return select(eq(element, reducer.at(value, i)) | is_nan(element), position(reducer.place(i)), INT64_MAX);
    });
    if (wanted == Wanted::Place) return reducer.shaped(place, keepdim);
    return Arg::List{reducer.shaped(value, keepdim), reducer.shaped(place, keepdim)};
  };
}

OpBody variance(bool take_root, bool with_mean) {
  return [=](Builder& b, const Args& a) -> Arg {
    const TensorRef& x = a.self();
    require_float(x);
    // The squares of bfloat16 leave float32's range, as float32's own do.
    const DType type = x.dtype == DType::BFloat16 && !x.device.is_gpu() ? DType::Float64 : wide_statistics_type(x);
    const Reducer reducer(b, x.sizes, a["dim"]);
    const Moments moments = moments_of(b, reducer, x, type);
    const Expr correction = a["correction"].is_none() ? constant(type, 1) : cast(a["correction"].number(), type);
    const TensorRef spread = b.map(x.dtype, {reducer.kept_sizes()}, [&](const Index& i) {
      const Expr value = b.load(moments.squares, i) / maximum(0, cast(position(reducer.count()), type) - correction);
      return take_root ? sqrt(value) : value;
    });
    const bool keepdim = a["keepdim"].flag();
    if (!with_mean) return reducer.shaped(spread, keepdim);
    return Arg::List{reducer.shaped(spread, keepdim), reducer.shaped(convert(b, moments.mean, x.dtype), keepdim)};
  };
}

Arg vector_norm(Builder& b, const Args& a) {
  const TensorRef& x = a.self();
  require_float(x);
  const DType dtype = a["dtype"].dtype_or(x.dtype);
  if (promote_types(dtype, x.dtype) != dtype)
    fail("{} does not convert to {} without narrowing", name_of(x.dtype), name_of(dtype));
  const double order = b.pin(cast(a["ord"].number(), DType::Float64));
  const Reducer reducer(b, x.sizes, a["dim"]);
  if (reducer.count() == 0 && (order < 0 || std::isinf(order)))
    fail("the norm of order {} of no elements is undefined", order);
  const bool plain = order == 0 || order == 1 || std::isinf(order) || reducer.count() == 1;
  const Combine combine = !std::isinf(order) ? Combine::Sum : order > 0 ? Combine::Max : Combine::Min;
  const TensorRef total = reducer.reduce(combine, compute_type(dtype), [&](const Index& i) {
    const Expr value = cast(b.load(x, i), dtype);
    if (plain) return order == 0 ? ne(value, 0) : abs(value);
    return order == 2 ? value * value : pow(abs(value), order);
  });
  const TensorRef norm = b.map(dtype, {total.sizes}, [&](const Index& i) {
    if (plain) return b.load(total, i);
    return order == 2 ? sqrt(b.load(total, i)) : pow(b.load(total, i), 1 / order);
  });
  return reducer.shaped(norm, a["keepdim"].flag());
}

Arg logsumexp(Builder& b, const Args& a) {
  const TensorRef& x = a.self();
  const DType dtype = float_type(b, x.dtype);
  const DType type = compute_type(dtype);
  const Reducer reducer(b, x.sizes, a["dim"]);
  const TensorRef peak = reducer.reduce(Combine::Max, type, elements_as(b, x, type));
  const auto shift = [&](const Index& kept) {
    return select(eq(abs(b.load(peak, kept)), HUGE_VAL), 0, b.load(peak, kept));
  };
  const TensorRef total = reducer.reduce(
      Combine::Sum, type, [&](const Index& i) { return exp(cast(b.load(x, i), type) - shift(reducer.kept(i))); });
  return reducer.shaped(b.map(dtype, {total.sizes}, [&](const Index& i) { return log(b.load(total, i)) + shift(i); }),
                        a["keepdim"].flag());
}

Arg norm(Builder& b, const Args& a) {
  return invoke(b, "aten.linalg_vector_norm.default",
                {a.at(0), a["p"].is_none() ? Sym(2) : a["p"], a["dim"], Literal(a["keepdim"].flag()), a["dtype"]});
}

Arg renorm(Builder& b, const Args& a) {
  const TensorRef& x = a.self();
  const Expr limit = cast(a["maxnorm"].number(), compute_type(x.dtype));
  if (x.rank() < 2 || !b.holds((a["p"].number() > 0) & (limit >= 0)))
    fail("it needs 2 dimensions, a positive p and a maxnorm of at least 0");
  const int dim = wrap_dim(a["dim"], x.rank());
  Arg::List others;
  for (int other = 0; other < x.rank(); ++other) {
    if (other != dim) others.emplace_back(Sym(other));
  }
  const TensorRef norms =
      invoke(b, "aten.linalg_vector_norm.default", {x, a["p"], others, Literal(false), Literal(limit->type)}).tensor();
  return b.map(x.dtype, {x.sizes}, [&](const Index& i) {
    const Expr length = b.load(norms, {i[dim]});
    return b.load(x, i) * select(length > limit, limit / (length + 1e-7), 1);
  });
}

Arg nansum(Builder& b, const Args& a) {
  const Reducer reducer(b, a.self().sizes, a["dim"]);
  const DType dtype = accumulation_dtype(a);
  return reducer.shaped(reducer.reduce(Combine::Sum, dtype,
                                       [&](const Index& i) {
                                         const Expr value = b.load(a.self(), i);
                                         return cast(select(is_nan(value), 0, value), dtype);
                                       }),
                        a["keepdim"].flag());
}

Arg count_nonzero(Builder& b, const Args& a) {
  return Reducer(b, a.self().sizes, a["dim"]).reduce(Combine::Sum, DType::Int64, elements_as(b, a.self(), DType::Bool));
}

Arg equal_tensors(Builder& b, const Args& a) {
  if (!equal(a.self().sizes, a.at(1).tensor().sizes)) return Literal(false);
  return b.state().read(invoke(b, "aten.all.default", {invoke(b, "aten.eq.Tensor", a.all())}).tensor());
}

Arg assert_nonzero(Builder& b, const Args& a) {
  if (a.self().numel() != 1) fail("the truth of {} is ambiguous", a.at(0).describe());
  std::string message;  // the check formats it
  for (const char c : a["assert_msg"].is_none() ? "expected a nonzero value" : a["assert_msg"].text())
    message.append(c == '{' || c == '}' ? 2 : 1, c);
  const auto value = [&](const Index& i) { return cast(b.load(a.self(), i), DType::Bool); };
  b.check(a.self().sizes, [&](const Index& i) { return ~value(i); }, value, {ErrorKind::Runtime, message});
  return {};
}

}  // namespace

void define_reduction_ops(OpTable& table) {
  const std::string typed = ", *, ScalarType? dtype=None)";
  table.define("sum(Tensor self" + typed, accumulate(Combine::Sum));
  table.define("sum.dim_IntList(Tensor self, int[1]? dim, bool keepdim=False" + typed, accumulate(Combine::Sum));
  table.define("prod(Tensor self" + typed, accumulate(Combine::Product));
  table.define("prod.dim_int(Tensor self, int dim, bool keepdim=False" + typed, accumulate(Combine::Product));
  table.define("mean(Tensor self" + typed, mean);
  table.define("mean.dim(Tensor self, int[1]? dim, bool keepdim=False" + typed, mean);
  table.define("nansum(Tensor self, int[1]? dim=None, bool keepdim=False" + typed, nansum);
  table.define("count_nonzero.dim_IntList(Tensor self, int[] dim)", count_nonzero);
  table.define("count_nonzero(Tensor self, int? dim=None)", count_nonzero);
  table.define("norm.Scalar(Tensor self, Scalar p=2)", norm);
  table.define("norm.ScalarOpt_dim(Tensor self, Scalar? p, int[1] dim, bool keepdim=False)", norm);
  table.define("norm.ScalarOpt_dim_dtype(Tensor self, Scalar? p, int[1] dim, bool keepdim, *, ScalarType dtype)", norm);
  table.define("dist(Tensor self, Tensor other, Scalar p=2)", [](Builder& b, const Args& a) {
    return invoke(b, "aten.norm.Scalar", {invoke(b, "aten.sub.Tensor", {a.at(0), a.at(1)}), a["p"]});
  });
  table.define_with_inplace("renorm(Tensor self, Scalar p, int dim, Scalar maxnorm)", renorm);
  table.define("aminmax(Tensor self, *, int? dim=None, bool keepdim=False)", [](Builder& b, const Args& a) -> Arg {
    return Arg::List{extreme(Combine::Min, Wanted::Value)(b, a), extreme(Combine::Max, Wanted::Value)(b, a)};
  });
  table.define("trace(Tensor self)", [](Builder& b, const Args& a) {
    if (a.self().rank() != 2) fail("expected a matrix, but got sizes {}", describe(a.self().sizes));
    if (a.self().dtype == DType::Bool && !b.device().is_gpu()) fail("it is not defined for bool on the CPU");
    return invoke(b, "aten.sum.default", {invoke(b, "aten.diagonal.default", a.all())});
  });
  table.define("equal(Tensor self, Tensor other)", equal_tensors);
  table.define("_is_all_true(Tensor self)", logical(Combine::Min));
  table.define("_is_any_true(Tensor self)", logical(Combine::Max));
  table.define("_assert_async(Tensor self)", assert_nonzero);
  table.define("_assert_async.msg(Tensor self, str assert_msg)", assert_nonzero);
  table.define("linalg_vector_norm(Tensor self, Scalar ord=2, int[1]? dim=None, bool keepdim=False" + typed,
               vector_norm);
  table.define("logsumexp(Tensor self, int[1] dim, bool keepdim=False)", logsumexp);

  for (const Combine combine : {Combine::Max, Combine::Min}) {
    const std::string name(name_of(combine));
    table.define(name + "(Tensor self)", extreme(combine, Wanted::Value));
    table.define(name + ".dim(Tensor self, int dim, bool keepdim=False)", extreme(combine, Wanted::Both));
    table.define("a" + name + "(Tensor self, int[1] dim=[], bool keepdim=False)", extreme(combine, Wanted::Value));
    table.define("arg" + name + "(Tensor self, int? dim=None, bool keepdim=False)", extreme(combine, Wanted::Place));
    const std::string test = combine == Combine::Max ? "any" : "all";
    table.define(test + "(Tensor self)", logical(combine));
    table.define(test + ".dim(Tensor self, int dim, bool keepdim=False)", logical(combine));
    table.define(test + ".dims(Tensor self, int[]? dim=None, bool keepdim=False)", logical(combine));
  }
  for (const std::string name : {"var", "std", "var_mean", "std_mean"}) {
    table.define(name + ".correction(Tensor self, int[1]? dim=None, *, Scalar? correction=None, bool keepdim=False)",
                 variance(name.starts_with("std"), name.ends_with("mean")));
  }
}

}  // namespace tiercel
