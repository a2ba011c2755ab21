// The routines that sort and select.
#pragma once

#include "ir/trace/loops.h"
#include "runtime/interpreter/launch.h"

namespace tiercel {

void order_rows(const routine::Sort& how, const StridedWindow& keys, const StridedWindow& places,
                std::span<std::byte* const> memory, const Launch& launch);

}  // namespace tiercel
