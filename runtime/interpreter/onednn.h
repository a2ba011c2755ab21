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
};

// out = a * b, row-major and dense. Returns false on failure, since it runs where nothing may be thrown.
bool gemm(int64_t rows, int64_t columns, int64_t depth, GemmOperand a, GemmOperand b, float* out);

// A routine's two operands, and then its result.
using Operands = std::array<FloatView, 3>;

// A weight is read afresh on every call. Returns false on failure.
bool convolve(const routine::Convolution& how, Operands views, int threads);

}  // namespace tiercel
