// Products and convolutions for a process in which oneDNN fails, as it does with no executable memory. They are slow.
#pragma once

#include "runtime/interpreter/onednn.h"

namespace tiercel {

void plain_gemm(int64_t rows, int64_t columns, int64_t depth, GemmOperand a, GemmOperand b, float* out);
void plain_convolve(const routine::Convolution& how, const Operands& views);

}  // namespace tiercel
