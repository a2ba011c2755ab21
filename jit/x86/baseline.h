// The baseline tier's emitter: Kernel IR to x86-64, through asmjit.
#pragma once

#include <memory>
#include <string>

#include "jit/kernel/machine_code.h"
#include "jit/kernel/target.h"

namespace tiercel::x86 {

std::shared_ptr<const MachineCode> compile(const KernelIr& kernel, Isa isa);
std::string assembly_of(const KernelIr& kernel, Isa isa);

}  // namespace tiercel::x86
