// A program that was decomposed on a GPU names the kernel that PyTorch chose there. Each is plain attention.
#include <algorithm>

#include "ir/exported/translator.h"

namespace tiercel::exported {

bool Translator::add_gpu_attention(std::string_view name, const Json& node) {
  constexpr std::array<std::string_view, 3> kKernels = {"aten._scaled_dot_product_flash_attention.default",
                                                        "aten._scaled_dot_product_efficient_attention.default",
                                                        "aten._scaled_dot_product_cudnn_attention.default"};
  const Json& outputs = node.at("outputs");
  if (std::ranges::count(kKernels, name) == 0 || outputs.empty()) return false;
  // The other results are for the kernel's own backward.
  for (size_t place = 1; place < outputs.size(); ++place) {
    if (const std::string* result = name_in(Choice(outputs.at(place))); result && is_read_later(*result)) return false;
  }
  Json inputs = Json::array();
  for (Json input : node.at("inputs")) {
    if (input.at("name") == "compute_log_sumexp" || input.at("name") == "return_debug_mask") continue;
    if (input.at("name") == "attn_bias") input["name"] = "attn_mask";
    if (inputs.size() >= 3) input["kind"] = kByKeyword;
    inputs.push_back(std::move(input));
  }
  inputs.push_back({{"name", "enable_gqa"}, {"arg", {{"as_bool", true}}}, {"kind", kByKeyword}});
  const std::string plain = "aten.scaled_dot_product_attention.default";
  add_op(plain, {{"target", "torch.ops." + plain}, {"inputs", inputs}, {"outputs", Json::array({outputs.at(0)})}});
  return true;
}

}  // namespace tiercel::exported
