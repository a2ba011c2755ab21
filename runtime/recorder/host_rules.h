// The kinds of call for which PyTorch's own kernel on a CPU is the faster one. `./dev bench sweep` finds them.
#pragma once

#include <span>
#include <string_view>

#include "ir/builder/arg.h"

namespace tiercel {

// Why the host should run this call, or nothing. Either way gives the right result, so the choice needs no guard.
std::string_view reason_to_prefer_host(std::string_view op, std::span<const Arg> args);
bool is_reason_to_prefer_host(std::string_view reason);

}  // namespace tiercel
