// Schedules Loop IR for a CPU, and writes it as Kernel IR.
#pragma once

#include "jit/kernel_context.h"
#include "jit/loop_ir.h"
#include "jit/target.h"

namespace tiercel {

// For any step but a trace node.
LoweredKernel lower_for_cpu(const Step& step, const CpuTarget& target);

}  // namespace tiercel
