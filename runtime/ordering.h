// The routines that sort and select.
#pragma once

#include "ir/loops.h"
#include "runtime/launch.h"

namespace tiercel {

void order_rows(const Routine& routine, const StridedWindow& keys, const StridedWindow& places,
                std::span<std::byte* const> memory, const Launch& launch);

}  // namespace tiercel
