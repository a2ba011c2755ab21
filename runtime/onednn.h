// The only door to oneDNN. It builds with versions 2 and 3, whose interfaces differ.
#pragma once

#include "ir/trace.h"
#include "runtime/value.h"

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

// The weight is read afresh on every call.
void convolve(const Routine& routine, const FloatView& input, const FloatView& weight, const FloatView& out,
              int threads);

}  // namespace tiercel
