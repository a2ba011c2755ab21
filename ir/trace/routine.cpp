#include "ir/trace/routine.h"

#include <array>

#include "ir/support/cases.h"

namespace tiercel {

std::string_view name_of(const Routine& routine) {
  static constexpr std::array kSortNames = {"sort", "topk", "select"};
  return std::visit(
      Cases{[](const routine::MatMul&) { return "matmul"; },
            [](const routine::Convolution& how) { return how.is_filter_gradient ? "filter_gradient" : "convolution"; },
            [](const routine::Sort& how) { return kSortNames[static_cast<size_t>(how.part)]; }},
      routine);
}

// The structured bindings stop compiling when a routine gains a field.
Fingerprint fingerprint_of(const Routine& routine) {
  Hasher hasher;
  std::visit(Cases{[](const routine::MatMul&) {},
                   [&](const routine::Convolution& how) {
                     const auto& [stride, padding, dilation, groups, has_small_planes, is_filter_gradient] = how;
                     hasher.add(stride.size()).add(groups).add(has_small_planes).add(is_filter_gradient);
                     for (size_t d = 0; d < stride.size(); ++d) hasher.add(stride[d]).add(padding[d]).add(dilation[d]);
                   },
                   [&](const routine::Sort& how) {
                     const auto& [part, descending, sorted, stable] = how;
                     hasher.add(part).add(descending).add(sorted).add(stable);
                   }},
             routine);
  return hasher.add(routine.index()).finish();
}

}  // namespace tiercel
