// The routines that sort and select.
#pragma once

#include "ir/trace/loops.h"
#include "runtime/interpreter/launch.h"

namespace tiercel {

// `windows` are the keys, for Part::Last the ranks, and then the result, which is contiguous.
void order_rows(const routine::Sort& how, std::span<const StridedWindow> windows, std::span<std::byte* const> memory,
                const Launch& launch);

}  // namespace tiercel
