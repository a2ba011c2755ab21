#pragma once

#include "ir/trace/loops.h"
#include "runtime/interpreter/launch.h"

namespace tiercel {

// A QuantizedMatMul. It gives the same bits as the compiled tiers.
void run_quantized_product(std::span<const StridedWindow> windows, std::span<std::byte* const> memory,
                           const Launch& launch);

}  // namespace tiercel
