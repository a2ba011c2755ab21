// Composite activations, norms, convolutions and losses.
#include <cfloat>

#include "ir/ops/composite/terms.h"

namespace tiercel {
namespace {

constexpr double kSeluAlpha = 1.6732632423543772, kSeluScale = 1.0507009873554805;

Arg prelu(Builder& b, const Args& a) {
  const TensorRef& slopes = a["weight"].tensor();
  Sizes sizes(a.self().rank(), 1);
  const Sym channels = sizes.size() > 1 ? a.self().sizes[1] : Sym(1);
  if (slopes.rank() > 1 || (slopes.numel() != 1 && slopes.numel() != channels))
    fail("the weight must be one slope, or a vector of one for each channel, but is {}", a["weight"].describe());
  if (sizes.size() > 1) sizes[1] = slopes.numel();
  return aten(b, "_prelu_kernel", {a.at(0), aten(b, "reshape", {slopes, wholes(sizes)})});
}

Arg rms_norm(Builder& b, const Args& a) {
  require_float(a.self());
  const Sizes normalized = a["normalized_shape"].syms();
  const int first = a.self().rank() - static_cast<int>(normalized.size());
  if (first < 0 || normalized.empty() || !equal(subrange(a.self().sizes, first, a.self().rank()), normalized))
    fail("{} does not end in sizes {}", a.at(0).describe(), describe(normalized));
  Sizes dims;
  for (int dim = first; dim < a.self().rank(); ++dim) dims.emplace_back(dim);
  const TensorRef x = convert(b, a.self(), compute_type(a.self().dtype));
  const Arg eps = a["eps"].is_none() ? real(x.dtype == DType::Float64 ? DBL_EPSILON : FLT_EPSILON) : a["eps"];
  const Arg mean = aten(b, "mean.dim", {times(b, x, x), wholes(dims), flag(true)});
  Arg result = times(b, x, aten(b, "rsqrt", {plus(b, mean, eps)}));
  if (!a["weight"].is_none()) result = times(b, result, a["weight"]);
  return convert(b, result.tensor(), a.self().dtype);
}

// A batch norm of one item, whose channels are those of every item.
Arg instance_norm(Builder& b, const Args& a) {
  const TensorRef& x = a.self();
  if (x.rank() < 2) fail("expected a batch and channels, but got {}", a.at(0).describe());
  const auto repeated = [&](std::string_view name) {
    return a[name].is_none() ? Arg() : aten(b, "repeat", {a[name], wholes({x.sizes[0]})});
  };
  const TensorRef joined =
      reshape(b, aten(b, "contiguous", {x}).tensor(), with(with(x.sizes, 0, 1), 1, x.sizes[0] * x.sizes[1]));
  const std::array statistics = {repeated("running_mean"), repeated("running_var")};
  const Arg result = aten(b, "batch_norm",
                          {joined, repeated("weight"), repeated("bias"), statistics[0], statistics[1],
                           a["use_input_stats"], a["momentum"], a["eps"], flag(false)});
  for (size_t i = 0; i < statistics.size() && a["use_input_stats"].flag(); ++i) {
    if (statistics[i].is_none()) continue;
    const Arg mean = aten(b, "mean.dim", {reshape(b, statistics[i].tensor(), subrange(x.sizes, 0, 2)), wholes({0})});
    aten(b, "copy_", {a[i == 0 ? "running_mean" : "running_var"], mean});
  }
  return reshape(b, result.tensor(), x.sizes);
}

Arg weight_norm(Builder& b, const Args& a) {
  const TensorRef& v = a["v"].tensor();
  Sizes others;
  for (int dim = 0; dim < v.rank(); ++dim) {
    if (a["dim"].integer() == -1 || dim != wrap_dim(a["dim"], v.rank())) others.emplace_back(dim);
  }
  const Arg norm =
      others.empty() ? aten(b, "abs", {v}) : aten(b, "linalg_vector_norm", {v, whole(2), wholes(others), flag(true)});
  return times(b, v, over(b, a["g"], norm));
}

OpBody transposed_convolution(int dims) {
  return [dims](Builder& b, const Args& a) -> Arg {
    const bool has_batch = a.self().rank() != dims + 1;
    const auto each = [&](std::string_view name) { return wholes(a[name].syms(dims)); };
    const Arg result = aten(b, "convolution",
                            {has_batch ? a.self() : unsqueeze(b, a.self(), 0), a["weight"], a["bias"], each("stride"),
                             each("padding"), each("dilation"), flag(true), each("output_padding"), a["groups"]});
    return has_batch ? result : select(b, result.tensor(), 0, 0);
  };
}

// An even window is padded by one more at its end.
OpBody convolution_with_named_padding(int dims) {
  return [dims](Builder& b, const Args& a) {
    const bool is_same = a["padding"].text() == "same";
    if (!is_same && a["padding"].text() != "valid") fail("the padding must be \"same\" or \"valid\"");
    const Sizes strides = a["stride"].syms(dims), dilations = a["dilation"].syms(dims);
    const TensorRef& weight = a["weight"].tensor();
    if (weight.rank() != dims + 2 || std::ssize(strides) != dims || std::ssize(dilations) != dims)
      fail("the weight, the stride and the dilation must suit {} dimensions", dims);
    Sizes padding(dims), extra(2L * dims);
    for (int dim = 0; dim < dims && is_same; ++dim) {
      if (strides[dim] != 1) fail("\"same\" padding needs strides of 1");
      const int64_t total = (dilations[dim] * (weight.sizes[dim + 2] - 1)).pin();
      padding[dim] = total / 2;
      extra[2L * (dims - dim) - 1] = total % 2;
    }
    const Arg x = same(extra, Sizes(2L * dims)) ? a.at(0) : aten(b, "constant_pad_nd", {a.at(0), wholes(extra)});
    return aten(b, fmt::format("conv{}d", dims),
                {x, weight, a["bias"], a["stride"], wholes(padding), a["dilation"], a["groups"]});
  };
}

Arg class_loss(Builder& b, TensorRef scores, const Args& a) {
  TensorRef target = a["target"].tensor();
  const Sizes sizes = target.sizes;
  const bool is_spatial = scores.rank() > 2;
  if (is_spatial) {
    require_sizes("the target", target, without(scores.sizes, 1));
    scores = reshape(b, move_dim(b, scores, 1, scores.rank() - 1), {target.numel(), scores.sizes[1]});
    target = reshape(b, target, {target.numel()});
  }
  const Arg loss =
      aten(b, "nll_loss_forward", {scores, target, a["weight"], a["reduction"], a["ignore_index"]}).list()[0];
  return is_spatial && a["reduction"].integer() == 0 ? reshape(b, loss.tensor(), sizes) : loss;
}

Arg cross_entropy(Builder& b, const Args& a) {
  if (is_float(a["target"].tensor().dtype) || b.pin(cast(a["label_smoothing"].number(), DType::Float64)) != 0)
    throw Unsupported("a cross entropy with probabilities or smoothing");
  return class_loss(b, aten(b, "log_softmax.int", {a.at(0), whole(a.self().rank() > 1 ? 1 : 0)}).tensor(), a);
}

Arg reduced(Builder& b, const Args& a, const Arg& losses) {
  return a["reduction"].integer() == 0 ? losses : aten(b, a["reduction"].integer() == 1 ? "mean" : "sum", {losses});
}

Arg divergence(Builder& b, const Args& a) {
  const Arg &x = a.at(0), &target = a["target"];
  require_float(x.tensor());
  require_float(target.tensor());
  return reduced(b, a,
                 a["log_target"].flag() ? times(b, aten(b, "exp", {target}), minus(b, target, x))
                                        : minus(b, aten(b, "xlogy.Tensor", {target, target}), times(b, target, x)));
}

}  // namespace

void define_composite_layer_ops(OpTable& table) {
  table.define_with_inplace("relu6(Tensor self)", [](Builder& b, const Args& a) {
    return aten(b, "hardtanh", {a.at(0), whole(0), whole(6)});
  });
  table.define_with_inplace("selu(Tensor self)", [](Builder& b, const Args& a) {
    return aten(b, "elu", {a.at(0), real(kSeluAlpha), real(kSeluScale)});
  });
  table.define("prelu(Tensor self, Tensor weight)", prelu);
  table.define("rms_norm(Tensor input, SymInt[] normalized_shape, Tensor? weight=None, float? eps=None)", rms_norm);
  table.define(
      "instance_norm(Tensor input, Tensor? weight, Tensor? bias, Tensor? running_mean, Tensor? running_var, "
      "bool use_input_stats, float momentum, float eps, bool cudnn_enabled)",
      instance_norm);
  table.define("_weight_norm(Tensor v, Tensor g, int dim=0)", weight_norm);
  for (const int dims : {1, 2, 3}) {
    table.define(
        fmt::format("conv_transpose{0}d{1}(Tensor input, Tensor weight, Tensor? bias=None, SymInt[{0}] stride=1, "
                    "SymInt[{0}] padding=0, SymInt[{0}] output_padding=0, SymInt groups=1, SymInt[{0}] dilation=1)",
                    dims, dims == 1 ? "" : ".input"),
        transposed_convolution(dims));
    table.define(fmt::format("conv{0}d.padding(Tensor input, Tensor weight, Tensor? bias=None, SymInt[{0}] stride=1, "
                             "str padding='valid', SymInt[{0}] dilation=1, SymInt groups=1)",
                             dims),
                 convolution_with_named_padding(dims));
  }
  const std::string loss = "Tensor self, Tensor target, Tensor? weight=None, int reduction=1, SymInt ignore_index=-100";
  table.define("nll_loss_nd(" + loss + ")", [](Builder& b, const Args& a) { return class_loss(b, a.self(), a); });
  table.define("cross_entropy_loss(" + loss + ", float label_smoothing=0.0)", cross_entropy);
  table.define("l1_loss(Tensor self, Tensor target, int reduction=1)", [](Builder& b, const Args& a) {
    return reduced(b, a, aten(b, "abs", {minus(b, a.at(0), a["target"])}));
  });
  table.define("kl_div(Tensor self, Tensor target, int reduction=1, *, bool log_target=False)", divergence);
  table.define("multilabel_margin_loss(Tensor self, Tensor target, int reduction=1)", [](Builder& b, const Args& a) {
    return aten(b, "multilabel_margin_loss_forward", a.all()).list().front();
  });
}

}  // namespace tiercel
