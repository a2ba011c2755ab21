// Schedules Loop IR for a CPU, and writes it as Kernel IR.
#pragma once

#include "jit/cpu/lanes/kernel_context.h"
#include "jit/kernel/target.h"
#include "jit/loops/loop_ir.h"

namespace tiercel {

// For any step but a trace node.
LoweredKernel lower_for_cpu(const Step& step, const CpuTarget& target);

}  // namespace tiercel
