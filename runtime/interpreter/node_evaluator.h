#pragma once

#include "runtime/interpreter/launch.h"

namespace tiercel {

// Interprets a Map, a Reduce, a Scan or a Scatter. `memory` holds the address of each node, this one included.
void evaluate_node(const Trace& trace, int id, std::span<std::byte* const> memory, const Launch& launch);

// For a node that reads or writes outside its memory, which only a mistake in an op's definition can cause.
[[noreturn]] void report_stray(const TraceNode& node);

}  // namespace tiercel
