#pragma once

#include "runtime/launch.h"

namespace tiercel {

// Interprets a Map, a Reduce, a Scan or a Scatter. `memory` holds the address of each node, this one included.
void evaluate_node(const Trace& trace, int id, std::span<std::byte* const> memory, const Launch& launch);

}  // namespace tiercel
