// The interpreter's products and convolutions. `windows` are the two operands and then the result.
#pragma once

#include "ir/trace/loops.h"
#include "runtime/interpreter/launch.h"

namespace tiercel {

void run_product(std::span<const StridedWindow> windows, std::span<std::byte* const> memory, const Launch& launch);
void run_convolution(const routine::Convolution& how, std::span<const StridedWindow> windows,
                     std::span<std::byte* const> memory, const Launch& launch);

}  // namespace tiercel
