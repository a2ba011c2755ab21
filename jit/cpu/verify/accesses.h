// Checks that a kernel stays inside its buffers, for given sizes and whatever the buffers hold.
#pragma once

#include <span>
#include <string_view>

#include "jit/cpu/lanes/kernel_context.h"

namespace tiercel {

// One of a kernel's arguments in one call.
struct BoundArgument {
  enum class Kind : uint8_t { Number, ReadOnly, Writable };

  Kind kind;
  int64_t value;  // the number, or the buffer's bytes
};

// Raises an internal error for a load or a store outside its buffer or its piece of scratch memory, and for a store to
// a buffer that is read-only.
void verify_accesses(const LoweredKernel& kernel, std::string_view name, std::span<const BoundArgument> arguments,
                     std::span<const int64_t> symbols);

}  // namespace tiercel
