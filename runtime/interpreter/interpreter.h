// The first tier. It runs a trace one node at a time, in eager's layouts, with nothing to compile.
#pragma once

#include "runtime/interpreter/launch.h"

namespace tiercel {

void interpret(const Trace& trace, const Launch& launch);

// Computes a node that reads only constants.
void evaluate_constant(const Trace& trace, int id, std::byte* out);

}  // namespace tiercel
