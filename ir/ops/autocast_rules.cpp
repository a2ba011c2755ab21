#include "ir/ops/autocast_rules.h"

#include <map>

namespace tiercel {
namespace {

using Rule = AutocastRule;
using Rules = std::map<std::string_view, Rule>;

Rules rules_from(std::initializer_list<std::pair<Rule, std::initializer_list<std::string_view>>> groups) {
  Rules rules;
  for (const auto& [rule, names] : groups) {
    for (const std::string_view name : names) rules[name] = rule;
  }
  return rules;
}

}  // namespace

AutocastRule autocast_rule_for(std::string_view op, bool is_gpus) {
  static const Rules kShared = rules_from(
      {{Rule::Lower,
        {"addbmm", "addmm", "baddbmm", "bmm", "conv1d", "conv2d", "conv3d", "conv_transpose1d", "conv_transpose2d",
         "conv_transpose3d", "linear", "matmul", "mm", "prelu", "scaled_dot_product_attention"}},
       {Rule::Float32,
        {"binary_cross_entropy_with_logits", "cdist", "huber_loss", "kl_div", "l1_loss", "mse_loss",
         "multi_margin_loss", "multilabel_margin_loss", "prod", "smooth_l1_loss", "soft_margin_loss"}},
       {Rule::Inside, {"gru", "inner", "linalg_matmul", "lstm", "nll_loss_nd", "rnn_relu", "rnn_tanh"}},
       {Rule::Hidden, {"_euclidean_dist", "_transformer_encoder_layer_fwd", "_trilinear", "affine_grid_generator"}}});
  static const Rules kCpu = rules_from(
      {{Rule::Float32,
        {"adaptive_avg_pool3d", "adaptive_max_pool3d", "avg_pool3d", "binary_cross_entropy", "cross_entropy_loss",
         "max_pool3d", "max_unpool2d", "max_unpool3d", "reflection_pad1d", "reflection_pad2d", "replication_pad1d",
         "replication_pad2d", "replication_pad3d", "trace"}},
       {Rule::Float32,
        {"cholesky_inverse", "cholesky_solve", "fractional_max_pool2d", "fractional_max_pool3d", "grid_sampler",
         "grid_sampler_2d", "grid_sampler_3d", "inverse", "linalg_cholesky", "linalg_cholesky_ex", "linalg_inv",
         "linalg_inv_ex", "linalg_solve", "multilabel_margin_loss_forward", "triangular_solve"}},
       {Rule::Float32,
        {"fft_fft", "fft_fft2", "fft_fftn", "fft_hfft", "fft_ifft", "fft_ifft2", "fft_ifftn", "fft_ihfft", "fft_irfft",
         "fft_irfft2", "fft_irfftn", "fft_rfft", "fft_rfft2", "fft_rfftn", "polar", "stft", "view_as_complex"}},
       {Rule::Inside, {"bilinear"}},
       {Rule::Lower, {"_native_multi_head_attention"}},
       {Rule::Widest, {"index_copy"}},
       {Rule::Inside, {"einsum", "gru_cell", "lstm_cell", "pad", "rnn_relu_cell", "rnn_tanh_cell", "tensordot"}}});
  static const Rules kGpu = rules_from(
      {{Rule::Float32,
        {"acos",
         "asin",
         "cosh",
         "cosine_similarity",
         "cumprod",
         "cumsum",
         "dist",
         "exp",
         "expm1",
         "group_norm",
         "layer_norm",
         "linalg_vector_norm",
         "log",
         "log10",
         "log1p",
         "log2",
         "log_softmax",
         "logsumexp",
         "native_layer_norm",
         "norm",
         "pow",
         "reciprocal",
         "renorm",
         "rms_norm",
         "rsqrt",
         "sinh",
         "softmax",
         "softplus",
         "sum",
         "tan"}},
       {Rule::Lower,
        {"addmv", "addr", "convolution", "einsum", "gru_cell", "lstm_cell", "mv", "rnn_relu_cell", "rnn_tanh_cell"}},
       {Rule::Float32, {"_upsample_bicubic2d_aa", "_upsample_bilinear2d_aa", "erfinv", "pdist"}},
       {Rule::Widest,
        {"addcdiv", "addcmul", "atan2", "bilinear", "cross", "dot", "grid_sampler", "index_put", "scatter_add",
         "tensordot", "vdot"}}});
  if (!op.starts_with("aten.")) return Rule::Untouched;
  const std::string_view name = op.substr(5, op.rfind('.') - 5);
  for (const Rules* rules : {&kShared, is_gpus ? &kGpu : &kCpu}) {
    if (const auto found = rules->find(name); found != rules->end()) return found->second;
  }
  return Rule::Untouched;
}

}  // namespace tiercel
