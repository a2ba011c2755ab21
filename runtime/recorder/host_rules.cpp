#include "runtime/recorder/host_rules.h"

#include <algorithm>
#include <map>

#include "ir/scalar/strides.h"
#include "jit/policy.h"

namespace tiercel {
namespace {

using Arguments = std::span<const Arg>;

struct Rule {
  std::string_view reason;
  bool (*applies)(Arguments);
  std::vector<std::string_view> ops;
};

bool any_tensor(Arguments args, bool (*holds)(const TensorRef&)) {
  return std::ranges::any_of(args, [&](const Arg& arg) { return arg.is_tensor() && holds(arg.tensor()); });
}

bool is_large(const TensorRef& x) { return x.numel().hint() >= policy::kLeastElementsForHost; }
bool is_turned(const TensorRef& x) { return is_large(x) && x.sizes.back().hint() > 1 && x.strides.back().hint() > 1; }

bool are_large(Arguments args) { return any_tensor(args, is_large); }
bool are_turned(Arguments args) { return any_tensor(args, is_turned); }
bool are_16_bit(Arguments args) { return are_large(args) && is_half(args.front().tensor().dtype); }
bool are_64_bit(Arguments args) { return are_large(args) && size_of(args.front().tensor().dtype) == 8; }
bool any_is_float64(Arguments args) {
  return any_tensor(args, [](const TensorRef& x) { return is_large(x) && x.dtype == DType::Float64; });
}
bool are_turned_16_bit(Arguments args) { return are_turned(args) && are_16_bit(args); }
bool are_16_bit_in_avx2(Arguments args) { return are_16_bit(args) && !__builtin_cpu_supports("avx512f"); }
bool are_int64_in_avx2(Arguments args) {
  return are_large(args) && args.front().tensor().dtype == DType::Int64 && !__builtin_cpu_supports("avx512f");
}

bool multiplies_bytes(Arguments args) {
  const TensorRef& x = args.front().tensor();
  return are_large(args) && x.rank() == 2 && x.sizes[0].hint() > policy::kMostVectors &&
         __builtin_cpu_supports("avx512vnni");
}
bool multiplies_bfloat16(Arguments args) {
  return are_large(args) && args.front().tensor().dtype == DType::BFloat16 && __builtin_cpu_supports("avx512bf16");
}

bool is_past_the_cache(Arguments args) {
  const TensorRef& x = args.front().tensor();
  return x.numel().hint() * size_of(x.dtype) >= policy::kLeastTransformedBytesForHost;
}

bool is_large_triangle(Arguments args) {
  return args[0].is_int() && args[1].is_int() && args[0].sym().hint() > 0 &&
         args[1].sym().hint() >= policy::kLeastElementsForHost / args[0].sym().hint();
}

const std::vector<Rule>& all_rules() {
  static const std::vector<Rule> kRules = {
      {"its kernel multiplies four bytes at a time", multiplies_bytes, {"_int_mm"}},
      {"its kernel multiplies bfloat16s two at a time", multiplies_bfloat16, {"convolution_backward"}},
      {"its transforms are the faster once they outgrow the cache",
       is_past_the_cache,
       {"_fft_c2c", "_fft_c2r", "_fft_r2c"}},
      {"it clears memory without reading it",
       are_large,
       {"adaptive_max_pool2d_backward", "adaptive_max_pool3d_backward"}},
      {"it multiplies each group where it lies", are_large, {"_grouped_mm"}},
      {"it stops at the first difference", are_large, {"equal"}},
      {"its kernel needs one pass", is_large_triangle, {"tril_indices", "triu_indices"}},
      {"its kernel needs one pass",
       are_large,
       {"_histogramdd_from_bin_cts", "_histogramdd_from_bin_tensors", "_linalg_det", "_linalg_slogdet",
        "_pdist_backward", "_unique2", "_upsample_bicubic2d_aa_backward", "_upsample_bilinear2d_aa_backward",
        "_upsample_lanczos2d_aa_backward", "linalg_lu_factor_ex", "max_unpool2d", "max_unpool3d", "unique_consecutive",
        "upsample_bilinear2d_backward", "upsample_linear1d", "upsample_linear1d_backward"}},
      {"its kernel adds in 16 bits, with no copy",
       are_16_bit,
       {"embedding_dense_backward", "index_add", "max_pool2d_with_indices_backward",
        "max_pool3d_with_indices_backward"}},
      {"its kernel computes only the series that each element needs",
       are_large,
       {"special_bessel_j0", "special_bessel_j1"}},
      {"its kernel clears twice as many elements at a time", are_16_bit_in_avx2, {"nll_loss_backward", "tril", "triu"}},
      {"its kernel needs no gather of 16-bit elements", are_16_bit_in_avx2, {"adaptive_max_pool3d"}},
      {"its kernel suits channels that lie last", are_turned_16_bit, {"avg_pool2d", "max_pool3d_with_indices"}},
      {"AVX2 has no vector instructions for this on int64", are_int64_in_avx2, {"aminmax", "cumprod", "exp2"}},
      {"its kernel suits 64-bit elements", are_64_bit, {"channel_shuffle", "pixel_shuffle"}},
      {"its kernel suits 64-bit elements",
       any_is_float64,
       {"embedding_dense_backward", "index_add", "special_laguerre_polynomial_l", "special_legendre_polynomial_p"}},
      {"its kernel suits a tensor whose last dimension is not consecutive",
       are_turned,
       {"_embedding_bag_backward",
        "linalg_cross",
        "linalg_lu_solve",
        "adaptive_max_pool2d",
        "channel_shuffle",
        "cummax",
        "cummin",
        "embedding_dense_backward",
        "index_add",
        "max_pool2d_with_indices",
        "multilabel_margin_loss_forward",
        "native_group_norm",
        "native_group_norm_backward",
        "put",
        "reflection_pad1d_backward",
        "reflection_pad2d_backward",
        "renorm",
        "replication_pad1d_backward",
        "roll",
        "special_laguerre_polynomial_l",
        "special_legendre_polynomial_p"}}};
  return kRules;
}

}  // namespace

std::string_view reason_to_prefer_host(std::string_view op, std::span<const Arg> args) {
  static const auto kByOp = [] {
    std::multimap<std::string_view, const Rule*> rules;
    for (const Rule& rule : all_rules()) {
      for (const std::string_view name : rule.ops) rules.emplace(name, &rule);
    }
    return rules;
  }();
  constexpr std::string_view kPrefix = "aten.";
  if (!op.starts_with(kPrefix)) return {};
  op.remove_prefix(kPrefix.size());
  const auto is_on_gpu = [](const TensorRef& x) { return x.device.is_gpu(); };
  for (auto [each, end] = kByOp.equal_range(op.substr(0, op.find('.'))); each != end; ++each) {
    if (!any_tensor(args, is_on_gpu) && each->second->applies(args)) return each->second->reason;
  }
  return {};
}

bool is_reason_to_prefer_host(std::string_view reason) {
  return std::ranges::any_of(all_rules(), [&](const Rule& rule) { return reason.ends_with(rule.reason); });
}

}  // namespace tiercel
