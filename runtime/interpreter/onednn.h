// The only door to oneDNN.
#pragma once

#include "ir/trace/trace.h"
#include "runtime/interpreter/operands.h"

namespace tiercel {

// Returns false on failure, since it runs where nothing may be thrown.
bool gemm(const Gemm<float>& product);

// A weight is read afresh on every call. Returns false on failure.
bool convolve(const routine::Convolution& how, Operands<float> views, int threads);

}  // namespace tiercel
