// A matrix times a vector for the interpreter, in float64. oneDNN's drifts far more than eager's does.
#pragma once

#include "runtime/interpreter/matrices.h"

namespace tiercel {

// `step` is the vector's stride.
void multiply_by_vector(const float* matrix, const Matrix& shape, const float* vector, int64_t step, float* out);

}  // namespace tiercel
