#pragma once

#include "jit/lane_group.h"

namespace tiercel {

struct LoweredKernel {
  KernelIr ir;
  std::vector<KernelArgument> arguments;
  Sym tasks, cost;
  Sym scratch_bytes;  // per thread
};

// Schedules a nest for a CPU with vectors of this size, and writes it as Kernel IR.
LoweredKernel lower_for_cpu(const Nest& nest, int vector_bytes);

}  // namespace tiercel
