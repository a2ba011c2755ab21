// The CPU that kernels are made for.
#pragma once

#include <cstdint>

namespace tiercel {

// Portable is whatever a CPU without AVX2 has. Only the LLVM tier makes code for it.
enum class Isa : uint8_t { Portable, Avx2, Avx512 };

struct CpuTarget {
  Isa isa;
  int vector_bytes;
  int threads;  // to divide work for. A kernel is right, and gives the same bits, with any number

  bool has_baseline() const { return isa != Isa::Portable && vector_bytes == (isa == Isa::Avx512 ? 64 : 32); }
};

// The widest that this CPU has, unless TIERCEL_ISA asks for less.
CpuTarget host_target(int threads);

}  // namespace tiercel
