#pragma once

#include <string_view>

#include "jit/kernel/kernel_ir.h"

namespace tiercel {

// Raises an internal error unless each operand is in scope, and of the type that emitters take for granted.
void verify_structure(const KernelIr& kernel, std::string_view name);

}  // namespace tiercel
