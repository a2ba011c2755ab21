#pragma once

#include "jit/kernel/kernel_ir.h"

namespace tiercel {

// A compiled kernel. Its emitter derives from this to free the code.
class MachineCode {
 public:
  virtual ~MachineCode() = default;
  KernelFunction function = nullptr;
  size_t bytes = 0;
};

}  // namespace tiercel
