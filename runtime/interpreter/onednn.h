// The only door to oneDNN. It builds with versions 2 and 3, whose interfaces differ.
#pragma once

#include "ir/trace/trace.h"
#include "runtime/values/value.h"

namespace tiercel {

struct FloatView {
  float* data;
  Dims sizes, strides;
};

struct GemmOperand {
  const float* data;
  bool transposed;
  int64_t leading;

  GemmOperand from(int64_t row, int64_t column) const {
    return {data + (transposed ? column * leading + row : row * leading + column), transposed, leading};
  }
};

// out = a * b, or out += a * b. The result is row-major.
struct Gemm {
  int64_t rows, columns, depth;
  GemmOperand a, b;
  float* out;
  int64_t out_leading;
  bool adds = false;

  Gemm part(int64_t row, int64_t height, int64_t column, int64_t width) const {
    return {height, width, depth, a.from(row, 0), b.from(0, column), out + row * out_leading + column, out_leading};
  }
  Gemm levels(int64_t first, int64_t count) const {
    return {rows, columns, count, a.from(0, first), b.from(first, 0), out, out_leading};
  }
};

// Returns false on failure, since it runs where nothing may be thrown.
bool gemm(const Gemm& product);

// A routine's two operands, and then its result.
using Operands = std::array<FloatView, 3>;

// A weight is read afresh on every call. Returns false on failure.
bool convolve(const routine::Convolution& how, Operands views, int threads);

}  // namespace tiercel
