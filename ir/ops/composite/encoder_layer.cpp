// The fused ops that nn.MultiheadAttention and nn.TransformerEncoderLayer call in inference.
#include <algorithm>
#include <cmath>

#include "ir/ops/composite/terms.h"

namespace tiercel {
namespace {

// Eager takes a mask of any dtype as bools. Its type says what it is a mask of.
Arg masked(Builder& b, const Arg& scores, const Args& a) {
  if (a["mask"].is_none()) return scores;
  enum MaskType : uint8_t { kPairs, kKeys, kEverything };
  const Sizes& all = scores.tensor().sizes;
  const int64_t type = a["mask_type"].is_none() ? -1 : a["mask_type"].integer();
  const Sizes expected = type == kPairs ? Sizes{all[2], all[3]} : type == kKeys ? Sizes{all[0], all[3]} : all;
  if (type < kPairs || type > kEverything || !equal(a["mask"].tensor().sizes, expected))
    throw Unsupported("a mask whose sizes are not those of its type");
  Arg hidden = aten(b, "to.dtype", {a["mask"], Literal(DType::Bool)});
  if (type == kKeys) hidden = unsqueeze(b, unsqueeze(b, hidden.tensor(), 1), 1);
  return aten(b, "masked_fill.Scalar", {scores, hidden, real(-HUGE_VAL)});
}

// Gives the result and the weights.
std::pair<Arg, Arg> attend(Builder& b, const Args& a, const Arg::List& sources, const Sym& heads) {
  const Sizes sizes = sources[0].tensor().sizes;
  const Sym width = a["embed_dim"].sym();
  const auto is_like_query = [&](const Arg& x) { return equal(x.tensor().sizes, sizes); };
  if (b.device().is_gpu() || sizes.size() != 3 || !std::ranges::all_of(sources, is_like_query) || product(sizes) == 0)
    throw Unsupported("it is native on the CPU, for batches of one size that are not empty");
  if (sizes[2] != width || heads <= 0 || width % heads != 0 ||
      !equal(a["qkv_weight"].tensor().sizes, Sizes{width * 3, width}) ||
      !equal(a["qkv_bias"].tensor().sizes, Sizes{width * 3}))
    fail("the input and the weights do not suit {} features in {} heads", width.hint(), heads.hint());
  Arg::List parts;
  for (int part = 0; part < 3; ++part) {
    const auto own = [&](const char* name) { return narrow(b, a[name].tensor(), 0, width * part, width); };
    const Arg projected = aten(b, "linear", {sources[part], own("qkv_weight"), own("qkv_bias")});
    parts.emplace_back(transpose(
        b, aten(b, "reshape", {projected, wholes({sizes[0], sizes[1], heads, width / heads})}).tensor(), 1, 2));
  }
  const Arg queries = times(b, parts[0], real(1 / std::sqrt(static_cast<double>((width / heads).pin()))));
  const Arg scores = aten(b, "matmul", {queries, transpose(b, parts[1].tensor(), 2, 3)});
  const Arg weights = aten(b, "softmax.int", {masked(b, scores, a), whole(-1)});
  const TensorRef mixed = transpose(b, aten(b, "matmul", {weights, parts[2]}).tensor(), 1, 2);
  return {aten(b, "linear", {aten(b, "reshape", {mixed, wholes(sizes)}), a["proj_weight"], a["proj_bias"]}), weights};
}

Arg multi_head_attention(Builder& b, const Args& a) {
  const auto [result, weights] = attend(b, a, {a["query"], a["key"], a["value"]}, a["num_head"].sym());
  if (!a["need_weights"].flag()) return Arg::List{result, Arg()};
  return Arg::List{result, a["average_attn_weights"].flag() ? aten(b, "mean.dim", {weights, wholes({1})}) : weights};
}

Arg encoder_layer(Builder& b, const Args& a) {
  const bool is_norm_first = a["norm_first"].flag();
  const auto with_weights = [&](const char* kind, int number) {
    return std::pair(a[fmt::format("{}_weight_{}", kind, number)], a[fmt::format("{}_bias_{}", kind, number)]);
  };
  const auto residual = [&](const Arg& x, int number, const std::function<Arg(const Arg&)>& block) {
    const auto norm = [&](const Arg& y) {
      const auto [weight, bias] = with_weights("norm", number);
      return aten(b, "layer_norm", {y, wholes({a["embed_dim"].sym()}), weight, bias, a["eps"]});
    };
    return is_norm_first ? plus(b, block(norm(x)), x) : norm(plus(b, block(x), x));
  };
  const auto linear = [&](const Arg& x, int number) {
    const auto [weight, bias] = with_weights("ffn", number);
    return aten(b, "linear", {x, weight, bias});
  };
  const Arg attended =
      residual(a["src"], 1, [&](const Arg& x) { return attend(b, a, {x, x, x}, a["num_heads"].sym()).first; });
  return residual(attended, 2, [&](const Arg& x) {
    return linear(aten(b, a["use_gelu"].flag() ? "gelu" : "relu", {linear(x, 1)}), 2);
  });
}

}  // namespace

void define_encoder_layer_ops(OpTable& table) {
  const std::string weights = "Tensor qkv_weight, Tensor qkv_bias, Tensor proj_weight, Tensor proj_bias, ";
  table.define("_native_multi_head_attention(Tensor query, Tensor key, Tensor value, int embed_dim, int num_head, " +
                   weights +
                   "Tensor? mask=None, bool need_weights=True, bool average_attn_weights=True, int? mask_type=None)",
               multi_head_attention);
  table.define("_transformer_encoder_layer_fwd(Tensor src, int embed_dim, int num_heads, " + weights +
                   "bool use_gelu, bool norm_first, float eps, Tensor norm_weight_1, Tensor norm_bias_1, "
                   "Tensor norm_weight_2, Tensor norm_bias_2, Tensor ffn_weight_1, Tensor ffn_bias_1, "
                   "Tensor ffn_weight_2, Tensor ffn_bias_2, Tensor? mask=None, int? mask_type=None)",
               encoder_layer);
}

}  // namespace tiercel
