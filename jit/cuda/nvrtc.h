// CUDA C to machine code, which needs no GPU. Each of these may be called from any thread.
#pragma once

#include <string>

namespace tiercel::cuda {

// `source` is a kernel's, without the prelude. `architecture` is as in 90, for sm_90.
// It is read from the disk cache, or added to it.
std::string cubin_of(const std::string& source, int architecture);

// With what the assembler says of its registers and spills, as a comment.
std::string ptx_of(const std::string& source, int architecture);

}  // namespace tiercel::cuda
