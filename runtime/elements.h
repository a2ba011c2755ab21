// Moving elements between memory, where they have their dtype, and blocks, where they have its compute type.
#pragma once

#include <cstddef>
#include <cstdint>

#include "ir/dtype.h"

namespace tiercel {

// Element i is at `offsets[i]` if there are offsets, and otherwise at `first + i * step`.
struct Places {
  int64_t first = 0, step = 0;
  const int64_t* offsets = nullptr;
};

// Where there is a mask and it is 0, nothing is read and the value is 0.
void read_elements(DType dtype, const std::byte* memory, Places places, const uint8_t* mask, void* block, int count);
void write_elements(DType dtype, std::byte* memory, Places places, const void* block, int count);

}  // namespace tiercel
