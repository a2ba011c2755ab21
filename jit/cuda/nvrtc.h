// CUDA C to machine code, which needs no GPU. Each of these may be called from any thread.
#pragma once

#include <string>

namespace tiercel::cuda {

struct Cubin {
  std::string bytes;
  bool is_new;  // and not from the disk cache
};

// `source` is a kernel's, without the prelude. `architecture` is as in 90, for sm_90.
Cubin cubin_of(const std::string& source, int architecture);

// With what the assembler says of its registers and spills, as a comment.
std::string ptx_of(const std::string& source, int architecture);

}  // namespace tiercel::cuda
