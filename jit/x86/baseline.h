// The baseline tier's emitter: Kernel IR to x86-64, through asmjit.
#pragma once

#include <memory>
#include <string>

#include "jit/machine_code.h"
#include "jit/target.h"

namespace tiercel::x86 {

std::shared_ptr<const MachineCode> compile(const KernelIr& kernel, Isa isa);
std::string assembly_of(const KernelIr& kernel, Isa isa);

}  // namespace tiercel::x86
