// The CPU that kernels are made for. Schedules go by what it has, and only emitters ask for its instruction set.
#pragma once

#include <cstdint>
#include <string>

namespace tiercel {

// Portable is whatever a CPU without AVX2 has.
enum class Isa : uint8_t { Portable, Avx2, Avx512 };

struct CpuTarget {
  // Instructions that multiply narrow elements, and add neighbouring products into a lane of 32 bits.
  struct DotProducts {
    bool int8 = false, bfloat16 = false;
  };

  Isa isa;
  int vector_bytes, vector_registers;
  bool has_mask_registers;  // otherwise a mask is a vector
  bool has_gathers;
  DotProducts dot_products;
  bool has_baseline;  // otherwise only LLVM makes code for it
  int threads;        // to divide work for. A kernel is right, and gives the same bits, with any number
};

// What every CPU with this instruction set has.
CpuTarget target_with(Isa isa, int threads);

// The most that this CPU has, unless TIERCEL_ISA asks for less.
CpuTarget host_target(int threads);

std::string to_string(const CpuTarget& target);

}  // namespace tiercel
