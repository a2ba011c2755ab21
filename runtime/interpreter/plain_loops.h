// Products and convolutions for a process in which oneDNN fails, as it does with no executable memory. They are slow.
#pragma once

#include "runtime/interpreter/onednn.h"

namespace tiercel {

void plain_gemm(const Gemm& product);
void plain_convolve(const routine::Convolution& how, const Operands& views);

}  // namespace tiercel
