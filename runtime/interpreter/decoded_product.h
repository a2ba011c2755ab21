#pragma once

#include "ir/trace/trace.h"
#include "runtime/interpreter/launch.h"

namespace tiercel {

// A DecodedMatMul. Its weights are decoded a few columns at a time, into memory that stays in the cache.
void run_decoded_product(const Trace& trace, int id, std::span<std::byte* const> memory, const Launch& launch);

}  // namespace tiercel
