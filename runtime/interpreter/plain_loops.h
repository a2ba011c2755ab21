// A slow convolution, for a process in which oneDNN fails, as it does with no executable memory.
#pragma once

#include "runtime/interpreter/onednn.h"

namespace tiercel {

void plain_convolve(const routine::Convolution& how, const Operands<float>& views);

}  // namespace tiercel
