// What both tiers hand to a C++ function: matrix products and convolutions, which go to oneDNN, and sorting.
#pragma once

#include "ir/loops.h"
#include "runtime/launch.h"

namespace tiercel {

// `windows` are the operands and then the result. `memory` holds the address of each trace node.
void run_routine(const Routine& routine, std::span<const StridedWindow> windows, std::span<std::byte* const> memory,
                 const Launch& launch);

}  // namespace tiercel
