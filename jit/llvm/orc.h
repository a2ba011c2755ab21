// LLVM's text to an object file, and an object file to running code. Each may be called from any thread.
#pragma once

#include <memory>
#include <string>

#include "jit/kernel/machine_code.h"
#include "jit/kernel/target.h"

namespace tiercel::llvm {

// All that an object file depends on beside its text: the versions, the passes, the CPU and its features.
std::string toolchain(const CpuTarget& cpu);

std::string compile(const std::string& text, const CpuTarget& cpu);
std::shared_ptr<const MachineCode> load(const std::string& object);

// Returns once no thread is inside LLVM. From then on the functions above raise, since its globals are about to go.
void shut_down();

}  // namespace tiercel::llvm
