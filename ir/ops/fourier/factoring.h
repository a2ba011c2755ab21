// How a discrete Fourier transform is cut into steps, and what those cost.
#pragma once

#include <vector>

#include "ir/scalar/dtype.h"

namespace tiercel {

struct Factoring {
  std::vector<int64_t> radices;  // of each step, in order. None if the length has a large prime factor
  double cost;                   // in terms of a step's sums, for each element
};

// `is_innermost` says that the transformed dimension will be the one in vector lanes.
Factoring factor(int64_t length, DType dtype, bool is_innermost);

// The cheapest length that is at least this, and has small factors.
int64_t smooth_length(int64_t least, DType dtype, bool is_innermost);

}  // namespace tiercel
