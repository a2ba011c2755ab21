// Moving elements between memory, where they have their dtype, and blocks, where they have its compute type.
#pragma once

#include <cstddef>
#include <cstdint>

#include "ir/scalar/dtype.h"

namespace tiercel {

// Element i is at `offsets[i]` if there are offsets, and otherwise at `first + i * step`.
struct Places {
  int64_t first = 0, step = 0;
  const int64_t* offsets = nullptr;
  int64_t length = INT64_MAX;  // of the memory, in elements

  int64_t operator[](int i) const { return offsets ? offsets[i] : first + i * step; }
  bool holds(int64_t place) const { return static_cast<uint64_t>(place) < static_cast<uint64_t>(length); }
};

// Each stops short of a place outside the memory, and then returns false.
// Where there is a mask and it is 0, nothing is read and the value is 0.
bool read_elements(DType dtype, const std::byte* memory, Places places, const uint8_t* mask, void* block, int count);
bool write_elements(DType dtype, std::byte* memory, Places places, const void* block, int count);

}  // namespace tiercel
