// Schedules Loop IR for a CPU, and writes it as Kernel IR.
#pragma once

#include "jit/kernel_context.h"
#include "jit/loop_ir.h"

namespace tiercel {

struct CpuTarget {
  int vector_bytes;
  int threads;  // to divide work for. A kernel is right, and gives the same bits, with any number
};

// For any step but a trace node.
LoweredKernel lower_for_cpu(const Step& step, const CpuTarget& target);

}  // namespace tiercel
