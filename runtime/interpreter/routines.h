// What is handed to a C++ function: sorting, and the interpreter's products and convolutions, which go to oneDNN.
#pragma once

#include "ir/trace/loops.h"
#include "runtime/interpreter/launch.h"

namespace tiercel {

// `windows` are the operands and then the result. `memory` holds the address of each trace node.
void run_routine(const Routine& routine, std::span<const StridedWindow> windows, std::span<std::byte* const> memory,
                 const Launch& launch);

}  // namespace tiercel
