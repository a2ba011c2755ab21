// Sorting on a GPU, for a program that has no PyTorch to do it. It is a stable merge sort of places, a launch a pass.
#pragma once

#include "jit/cuda/emitter.h"

namespace tiercel::cuda {

// Its parameters are: the keys, the places so far (null at first), the places to write, how many keys there are in all
// and in a row, the length of the runs that are in order, and how many places of each row to write.
Kernel merge_kernel(DType keys, bool descending);

}  // namespace tiercel::cuda
