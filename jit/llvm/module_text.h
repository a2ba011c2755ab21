// The optimized tier's emitter: Kernel IR to LLVM's text form. It keeps every rounding, so the two compiled tiers give
// the same bits. The text holds no address, so its object file serves any process.
#pragma once

#include <string>

#include "jit/kernel/kernel_ir.h"
#include "jit/kernel/target.h"

namespace tiercel::llvm {

constexpr const char* kFunctionName = "kernel";

std::string module_text(const KernelIr& kernel, const CpuTarget& cpu);

// The address of a function that the compiled text may call, or null.
const void* imported_function(const char* name);

}  // namespace tiercel::llvm
