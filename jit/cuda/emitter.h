// Loop IR to CUDA C.
#pragma once

#include "jit/loops/kernel_argument.h"
#include "jit/loops/loop_ir.h"

namespace tiercel::cuda {

// It is right on a grid of any size, in blocks of kBlock threads. Its last parameter, after the arguments, is memory
// for `block_bytes` a block, or null if each block has that much dynamic shared memory.
struct Kernel {
  std::string name, source;  // which needs the prelude
  std::vector<KernelArgument> arguments;
  Sym blocks;  // that there is work for
  Sym block_bytes;
  bool races = false;  // threads may write to one place, in an order that changes the result
};

Kernel write_kernel(const Nest& nest, std::string_view name);

// What every kernel's source needs before it.
std::string_view prelude();

}  // namespace tiercel::cuda
