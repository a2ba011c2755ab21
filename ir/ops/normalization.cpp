// Softmax and the norm layers.
#include "ir/ops/normalization.h"

#include <cmath>

#include "ir/ops/families.h"
#include "ir/ops/moments.h"
#include "ir/ops/shapes.h"

namespace tiercel {
namespace {

DType softmax_dtype(const Args& a) {
  if (a["half_to_float"].flag()) {
    if (!a.self().device.is_gpu() || a.self().dtype != DType::Float16) fail("half_to_float needs float16, on a GPU");
    return DType::Float32;
  }
  const DType dtype = a["dtype"].dtype_or(a.self().dtype);
  if (!is_float(dtype)) fail("expected a floating-point dtype, but got {}", name_of(dtype));
  return dtype;
}

OpBody softmax_op(bool zero_if_all_masked) {
  return [=](Builder& b, const Args& a) -> Arg {
    return softmax(b, a.self(), wrap_dim(a["dim"], a.self().rank()), softmax_dtype(a), zero_if_all_masked).shares;
  };
}

Arg log_softmax(Builder& b, const Args& a) {
  const TensorRef x = with_rows_in_memory(b, a.self(), wrap_dim(a["dim"], a.self().rank()));
  const DType dtype = softmax_dtype(a);
  const Reducer rows(b, x.sizes, a["dim"]);
  const auto value = [&](const Index& i) { return cast(b.load(x, i), dtype); };
  const TensorRef peak = rows.reduce(Combine::Max, compute_type(dtype), value);
  const auto shifted = [&](const Index& i) { return value(i) - rows.at(peak, i); };
  const TensorRef total = rows.reduce(Combine::Sum, peak.dtype, [&](const Index& i) { return exp(shifted(i)); });
  const TensorRef log_total = b.map(peak.dtype, {total.sizes}, [&](const Index& i) { return log(b.load(total, i)); });
  return b.map(dtype, {x.sizes}, [&](const Index& i) { return shifted(i) - rows.at(log_total, i); });
}

// The variance is in the type that it was carried in, and the others are in the compute type.
struct Statistics {
  TensorRef mean, variance, inverse_std;
};

Statistics statistics_of(Builder& b, const Reducer& rows, const TensorRef& x, const Arg& eps, DType carried) {
  const Moments moments = moments_of(b, rows, x, carried);
  const TensorRef variance = b.map(carried, {rows.kept_sizes()}, [&](const Index& i) {
    return b.load(moments.squares, i) / cast(position(rows.count()), carried);
  });
  const DType type = compute_type(x.dtype);
  return {convert(b, moments.mean, type), variance, b.map(type, {rows.kept_sizes()}, [&](const Index& i) {
            return 1 / sqrt(b.load(variance, i) + cast(eps.number(), carried));
          })};
}

// A weight, a bias or a statistic has the input's dtype, or float32 beside a 16-bit input.
void check_parameter(const Args& a, std::string_view name, const Sizes& sizes) {
  if (a[name].is_none()) return;
  const TensorRef& parameter = a[name].tensor();
  require_sizes(name, parameter, sizes);
  if (parameter.dtype != compute_type(a.self().dtype)) require_same_dtype(a.self(), parameter);
}

Expr affine(Builder& b, const Args& a, Expr value, const Index& where) {
  if (!a["weight"].is_none()) value = value * cast(b.load(a["weight"].tensor(), where), value->type);
  if (!a["bias"].is_none()) value = value + cast(b.load(a["bias"].tensor(), where), value->type);
  return value;
}

// For groups and batches, eager computes `x * scale + (bias - mean * scale)`. Subtracting the mean first is more
// accurate, but gives an infinity for some of eager's NaN. So it is done only where the scale is finite.
struct Centring {
  Expr centre, shift;
};

Centring centring(const Expr& mean, const Expr& scale, const Expr& bias) {
  const Expr is_finite = abs(scale) < HUGE_VAL;
  return {select(is_finite, mean, 0), select(is_finite, bias, bias - mean * scale)};
}

DType statistics_dtype(const Args& a) {
  for (const char* name : {"weight", "bias", "running_mean"}) {
    if (!a[name].is_none()) return a[name].tensor().dtype;
  }
  return a.self().dtype;
}

// Of a layer norm or a batch norm.
DType saved_dtype(const Args& a) {
  return a.self().device.is_gpu() ? compute_type(a.self().dtype) : statistics_dtype(a);
}

OpBody first_result_of(const OpBody& body) {
  return [body](Builder& b, const Args& a) -> Arg { return body(b, a).list().front(); };
}

Reducer trailing_dims(Builder& b, const TensorRef& x, int first) {
  std::vector<bool> reduced(first, false);
  reduced.resize(x.rank(), true);
  return {b, x.sizes, reduced};
}

Arg native_layer_norm(Builder& b, const Args& a) {
  const TensorRef& x = a.self();
  require_float(x);
  const int first = first_normalized_dim(x, a["normalized_shape"].syms());
  for (const char* name : {"weight", "bias"}) check_parameter(a, name, subrange(x.sizes, first, x.rank()));
  const Reducer rows = trailing_dims(b, x, first);
  const Statistics moments = statistics_of(b, rows, x, a["eps"], compute_type(x.dtype));
  const TensorRef result = b.map(x.dtype, {x.sizes}, [&](const Index& i) {
    return affine(b, a, (b.load(x, i) - rows.at(moments.mean, i)) * rows.at(moments.inverse_std, i),
                  subrange(i, first, x.rank()));
  });
  const DType saved = saved_dtype(a);
  const TensorRef mean = rows.count() == 0
                             ? b.map(saved, {moments.mean.sizes}, [&](const Index&) { return constant(saved, 0); })
                             : convert(b, moments.mean, saved);
  return Arg::List{result, rows.shaped(mean, true), rows.shaped(convert(b, moments.inverse_std, saved), true)};
}

Arg group_norm(Builder& b, const Args& a) {
  const TensorRef& x = a.self();
  require_float(x);
  if (x.rank() > 1 && Geometry{without(x.sizes, 0)}.empty())
    fail("only the batch of {} may be empty", describe(x.sizes));
  const int64_t groups = (a["group"].is_none() ? a["num_groups"] : a["group"]).integer();
  const TensorRef grouped = b.view(x, in_groups(x, groups), x.offset);
  for (const char* name : {"weight", "bias"}) check_parameter(a, name, {x.sizes[1]});
  const Sym& width = grouped.sizes[2];
  const Reducer rows = trailing_dims(b, grouped, 2);
  const Statistics moments = statistics_of(b, rows, grouped, a["eps"], compute_type(x.dtype));
  const Sizes strides = suggested_strides(x, x.sizes);
  const TensorRef result = b.map(x.dtype, in_groups({x.sizes, strides}, groups), [&](const Index& i) {
    const Index channel = {i[1] * width + i[2]};
    const Expr mean = rows.at(moments.mean, i), inverse_std = rows.at(moments.inverse_std, i);
    if (a["weight"].is_none()) return affine(b, a, (b.load(grouped, i) - mean) * inverse_std, channel);
    const auto parameter = [&](const Arg& each) { return cast(b.load(each.tensor(), channel), mean->type); };
    const Expr scale = inverse_std * parameter(a["weight"]);
    const auto [centre, shift] =
        centring(mean, scale, a["bias"].is_none() ? constant(mean->type, 0) : parameter(a["bias"]));
    return (b.load(grouped, i) - centre) * scale + shift;
  });
  return Arg::List{b.view(result, {x.sizes, strides}, 0), convert(b, moments.mean, statistics_dtype(a)),
                   convert(b, moments.inverse_std, statistics_dtype(a))};
}

void update_running(Builder& b, const Arg& running, const Expr& momentum, const Builder::Element& batch) {
  if (running.is_none()) return;
  b.assign(running.tensor(), [&](const Index& i) {
    const Expr rate = cast(momentum, batch(i)->type);
    return rate * batch(i) + (1 - rate) * cast(b.load(running.tensor(), i), rate->type);
  });
}

Arg batch_norm(Builder& b, const Args& a) {
  const TensorRef& x = a.self();
  require_float(x);
  if (x.rank() < 2) fail("expected at least 2 dimensions, but got sizes {}", describe(x.sizes));
  const Sizes channels = {x.sizes[1]};
  for (const char* name : {"weight", "bias", "running_mean", "running_var"}) check_parameter(a, name, channels);
  const DType type = compute_type(x.dtype);
  const bool training = a["training"].flag() && !x.empty();
  std::vector<bool> others(x.rank(), true);
  others[1] = false;
  const Reducer reducer(b, x.sizes, others);
  const DType saved = saved_dtype(a);
  const auto unsaved = [&](const TensorRef& result) {
    return Arg::List{result, zeros(b, saved, {{0}}), zeros(b, saved, {{0}})};
  };
  if (x.empty() && a["cudnn_enabled"].is_none()) throw Unsupported("the statistics of an empty batch");
  if (x.empty()) return unsaved(copy_of(b, x, x.dtype, preserved_strides(x)));
  if (!training && (a["running_mean"].is_none() || a["running_var"].is_none()))
    fail("evaluation needs running statistics");
  const Statistics moments = training ? statistics_of(b, reducer, x, a["eps"], wide_statistics_type(x))
                                      : Statistics{a["running_mean"].tensor(), a["running_var"].tensor(), {}};
  const auto parameter = [&](std::string_view name, const Index& c, int otherwise) {
    return a[name].is_none() ? constant(type, otherwise) : cast(b.load(a[name].tensor(), c), type);
  };
  const Builder::Element inverse_std = [&](const Index& c) {
    if (training) return b.load(moments.inverse_std, c);
    return 1 / sqrt(cast(b.load(moments.variance, c), type) + cast(a["eps"].number(), type));
  };
  const TensorRef scale =
      b.map(type, {channels}, [&](const Index& c) { return inverse_std(c) * parameter("weight", c, 1); });
  const auto mean = [&](const Index& c) { return cast(b.load(moments.mean, c), type); };
  const TensorRef shift =
      b.map(type, {channels}, [&](const Index& c) { return fma(-mean(c), b.load(scale, c), parameter("bias", c, 0)); });
  const Sizes strides = is_contiguous(x) ? contiguous_strides(x.sizes) : suggested_strides(x, x.sizes);
  // One shift is quicker, but cancels badly beside a large mean. It is used in evaluation, and only where eager uses
  // it, with an FMA.
  const bool eager_shifts_once = is_dense_in(x, order_by_stride({x.sizes, strides}));
  const TensorRef result = b.map(x.dtype, {x.sizes, strides}, [&](const Index& i) {
    const Index c = {i[1]};
    if (!eager_shifts_once) return (b.load(x, i) - mean(c)) * b.load(scale, c) + parameter("bias", c, 0);
    if (!training) return fma(b.load(x, i), b.load(scale, c), b.load(shift, c));
    const auto [centre, bias] = centring(mean(c), b.load(scale, c), parameter("bias", c, 0));
    return (b.load(x, i) - centre) * b.load(scale, c) + bias;
  });
  if (!training && x.device.is_gpu())
    return Arg::List{result, copy_of(b, moments.mean, saved), b.map(saved, {channels}, inverse_std)};
  if (!training) return unsaved(result);
  const Expr count = cast(position(reducer.count()), moments.variance.dtype);
  update_running(b, a["running_mean"], a["momentum"].number(), [&](const Index& c) { return b.load(moments.mean, c); });
  update_running(b, a["running_var"], a["momentum"].number(),
                 [&](const Index& c) { return b.load(moments.variance, c) * count / (count - 1); });
  return Arg::List{result, convert(b, moments.mean, saved), convert(b, moments.inverse_std, saved)};
}

// The new statistics follow the other results.
Arg functional_batch_norm(Builder& b, const Args& a) {
  Arg::List args = a.all();
  for (const int place : {3, 4}) args[place] = copy_of(b, args[place].tensor(), args[place].tensor().dtype);
  Arg::List results = invoke(b, "aten.native_batch_norm.default", args).list();
  results.insert(results.end(), {args[3], args[4]});
  return results;
}

Arg weight_norm(Builder& b, const Args& a) {
  const TensorRef& v = a.self();
  const TensorRef& g = a["g"].tensor();
  require_float(v);
  require_same_dtype(v, g);
  const int dim = wrap_dim(a["dim"], v.rank());
  if (v.rank() == 0 || g.numel() != v.sizes[dim])
    fail("g of sizes {} does not fit v of sizes {}", describe(g.sizes), describe(v.sizes));
  std::vector<bool> others(v.rank(), true);
  others[dim] = false;
  const TensorRef squares =
      Reducer(b, v.sizes, others).reduce(Combine::Sum, compute_type(v.dtype), [&](const Index& i) {
        return b.load(v, i) * b.load(v, i);
      });
  const TensorRef norms = b.map(squares.dtype, squares, [&](const Index& i) { return sqrt(b.load(squares, i)); });
  const TensorRef gains = reshape(b, g, norms.sizes);
  return Arg::List{
      b.map(v.dtype, {v.sizes},
            [&](const Index& i) { return b.load(v, i) * (b.load(gains, {i[dim]}) / b.load(norms, {i[dim]})); }),
      reshape(b, norms, g.sizes)};
}

}  // namespace

int first_normalized_dim(const Geometry& x, const Sizes& shape) {
  const int first = x.rank() - static_cast<int>(shape.size());
  if (shape.empty() || first < 0 || !equal(subrange(x.sizes, first, x.rank()), shape))
    fail("sizes {} do not end in the normalized shape {}", describe(x.sizes), describe(shape));
  return first;
}

Geometry in_groups(const Geometry& x, int64_t groups) {
  if (x.rank() < 2 || groups <= 0 || x.sizes[1] % groups != 0)
    fail("the channels of sizes {} do not divide into {} groups", describe(x.sizes), groups);
  const Sym width = x.sizes[1] / groups;
  return {inserted(with(x.sizes, 1, width), 1, groups), inserted(x.strides, 1, x.strides[1] * width)};
}

void define_normalization_ops(OpTable& table) {
  table.define("softmax.int(Tensor self, int dim, ScalarType? dtype=None)", softmax_op(false));
  table.define("_softmax(Tensor self, int dim, bool half_to_float)", softmax_op(false));
  table.define("_safe_softmax(Tensor self, int dim, ScalarType? dtype=None)", softmax_op(true));
  table.define("log_softmax.int(Tensor self, int dim, ScalarType? dtype=None)", log_softmax);
  table.define("_log_softmax(Tensor self, int dim, bool half_to_float)", log_softmax);
  table.define("native_layer_norm(Tensor input, SymInt[] normalized_shape, Tensor? weight, Tensor? bias, float eps)",
               native_layer_norm);
  table.define(
      "layer_norm(Tensor input, SymInt[] normalized_shape, Tensor? weight=None, Tensor? bias=None, float eps=1e-05, "
      "bool cudnn_enable=True)",
      first_result_of(native_layer_norm));
  table.define(
      "group_norm(Tensor input, int num_groups, Tensor? weight=None, Tensor? bias=None, float eps=1e-05, "
      "bool cudnn_enabled=True)",
      first_result_of(group_norm));
  const std::string affine_input = "(Tensor input, Tensor? weight, Tensor? bias, ";
  table.define("native_group_norm" + affine_input + "SymInt N, SymInt C, SymInt HxW, int group, float eps)",
               group_norm);
  const std::string settings = "bool training, float momentum, float eps";
  const std::string running = affine_input + "Tensor? running_mean, Tensor? running_var, " + settings;
  table.define("batch_norm" + running + ", bool cudnn_enabled)", first_result_of(batch_norm));
  table.define("native_batch_norm" + running + ")", batch_norm);
  table.define(
      "_native_batch_norm_legit" + affine_input + "Tensor(a!) running_mean, Tensor(b!) running_var, " + settings + ")",
      batch_norm);
  table.define("_native_batch_norm_legit.no_stats" + affine_input + settings + ")", batch_norm);
  const std::string statistics = affine_input + "Tensor running_mean, Tensor running_var, ";
  table.define("_native_batch_norm_legit_functional" + statistics + settings + ")", functional_batch_norm);
  table.define("_native_batch_norm_legit_no_training" + statistics + "float momentum, float eps)", batch_norm);
  table.define("_weight_norm_interface(Tensor v, Tensor g, int dim=0)", weight_norm);
}

}  // namespace tiercel
