// The baseline tier's emitter: Kernel IR to x86-64, through asmjit.
#pragma once

#include <memory>
#include <string>

#include "jit/machine_code.h"

namespace tiercel::x86 {

enum class Isa : uint8_t { Avx2, Avx512 };

// The widest that this CPU has, unless TIERCEL_ISA asks for AVX2. Raises if it has neither.
Isa chosen_isa();
constexpr int vector_bytes(Isa isa) { return isa == Isa::Avx512 ? 64 : 32; }

std::shared_ptr<const MachineCode> compile(const KernelIr& kernel, Isa isa);
std::string assembly_of(const KernelIr& kernel, Isa isa);

}  // namespace tiercel::x86
