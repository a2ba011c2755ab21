// The mean and the spread of a tensor's rows, for variances and norms.
#pragma once

#include "ir/ops/reducer.h"

namespace tiercel {

struct Moments {
  TensorRef mean, squares;  // the sum of the squared deviations from the mean
};

// Computed in `type`. A constant row has its own value as its mean, and exactly 0 for the squares.
Moments moments_of(Builder& b, const Reducer& rows, const TensorRef& x, DType type);

// What eager carries a variance or a batch's statistics in: float64 for float32 on the CPU.
DType wide_statistics_type(const TensorRef& x);

}  // namespace tiercel
