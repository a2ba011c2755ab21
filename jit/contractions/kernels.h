// CPU kernels for contractions. docs/architecture.md explains the choice between their forms.
#pragma once

#include "jit/lowering.h"

namespace tiercel {

LoweredKernel lower_contraction(const Contraction& contraction, int lanes, const CpuTarget& target);
LoweredKernel lower_attention(const Attention& attention, int lanes, const CpuTarget& target);

LoweredKernel lower_depthwise(const Contraction& contraction, int lanes);
// Nothing unless one side is a few vectors, and the other a matrix that is consecutive along one of its axes.
std::optional<LoweredKernel> lower_matrix_vector(const Contraction& contraction, int lanes, const CpuTarget& target);

}  // namespace tiercel
