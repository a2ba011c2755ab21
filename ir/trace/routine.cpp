#include "ir/trace/routine.h"

#include <array>

#include "ir/support/cases.h"

namespace tiercel {

bool needs_host(const Routine& routine) {
  return std::holds_alternative<routine::Draw>(routine) || std::holds_alternative<routine::Receipt>(routine) ||
         std::holds_alternative<routine::Host>(routine) || std::holds_alternative<routine::HostResult>(routine);
}

std::string_view name_of(const Routine& routine) {
  static constexpr std::array kSortNames = {"sort", "topk", "select"};
  return std::visit(
      Cases{[](const routine::MatMul&) { return "matmul"; },
            [](const routine::DecodedMatMul&) { return "decoded_matmul"; },
            [](const routine::QuantizedMatMul&) { return "quantized_matmul"; },
            [](const routine::Convolution& how) { return how.is_filter_gradient ? "filter_gradient" : "convolution"; },
            [](const routine::Sort& how) { return kSortNames[static_cast<size_t>(how.part)]; },
            [](const routine::Draw&) { return "draw"; }, [](const routine::Receipt&) { return "receipt"; },
            [](const routine::Host&) { return "host"; }, [](const routine::HostResult&) { return "result"; }},
      routine);
}

// The structured bindings stop compiling when a routine gains a field.
Fingerprint fingerprint_of(const Routine& routine) {
  Hasher hasher;
  std::visit(
      Cases{[](const routine::MatMul&) {}, [](const routine::DecodedMatMul&) {}, [](const routine::QuantizedMatMul&) {},
            [&](const routine::Convolution& how) {
              const auto& [stride, padding, dilation, groups, has_small_planes, is_filter_gradient] = how;
              hasher.add(stride.size()).add(groups).add(has_small_planes).add(is_filter_gradient);
              for (size_t d = 0; d < stride.size(); ++d) hasher.add(stride[d]).add(padding[d]).add(dilation[d]);
            },
            [&](const routine::Sort& how) {
              const auto& [part, descending, sorted, stable] = how;
              hasher.add(part).add(descending).add(sorted).add(stable);
            },
            [&](const routine::Draw& how) {
              const auto& [distribution, first, second] = how;
              hasher.add(distribution).add(first->fingerprint).add(second->fingerprint);
            },
            [](const routine::Receipt&) {},
            [&](const routine::Host& how) { hasher.add(reinterpret_cast<uintptr_t>(how.call.get())); },
            [&](const routine::HostResult& how) { hasher.add(how.place); }},
      routine);
  return hasher.add(routine.index()).finish();
}

}  // namespace tiercel
