// Products and convolutions whose sums are added up in runs, as the kernels' are. oneDNN on its own adds hundreds or
// thousands of terms one after another, which is several times less accurate than eager.
#pragma once

#include "runtime/interpreter/onednn.h"

namespace tiercel {

// The elements of scratch that `multiply_in_runs` needs.
int64_t scratch_for_runs(int64_t rows, int64_t columns, int64_t depth);
template <typename T>
void multiply_in_runs(const Gemm<T>& product, T* scratch);

// Whether oneDNN's own sums would be longer than eager's, or its padded copy of the image far too large.
bool needs_runs(const routine::Convolution& how, const Operands<float>& views);
template <typename T>
void convolve_in_runs(const routine::Convolution& how, const Operands<T>& views, int threads);

}  // namespace tiercel
