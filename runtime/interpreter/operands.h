// What the interpreter's products and convolutions work on. Integers are unsigned here, so that they wrap.
#pragma once

#include <array>

#include "runtime/values/value.h"

namespace tiercel {

template <typename T>
struct View {
  T* data;
  Dims sizes, strides;
};

template <typename T>
struct GemmOperand {
  const T* data;
  bool transposed;
  int64_t leading;

  GemmOperand from(int64_t row, int64_t column) const {
    return {data + (transposed ? column * leading + row : row * leading + column), transposed, leading};
  }
};

// out = a * b, or out += a * b. The result is row-major.
template <typename T>
struct Gemm {
  int64_t rows, columns, depth;
  GemmOperand<T> a, b;
  T* out;
  int64_t out_leading;
  bool adds = false;

  Gemm part(int64_t row, int64_t height, int64_t column, int64_t width) const {
    return {height, width, depth, a.from(row, 0), b.from(0, column), out + row * out_leading + column, out_leading};
  }
  Gemm levels(int64_t first, int64_t count) const {
    return {rows, columns, count, a.from(0, first), b.from(first, 0), out, out_leading};
  }
};

// A routine's two operands, and then its result.
template <typename T>
using Operands = std::array<View<T>, 3>;

}  // namespace tiercel
