// A transposed convolution as plain ones, which need no copy of the result for each tap.
#pragma once

#include "ir/builder/builder.h"

namespace tiercel {

// Slides a filter over the input.
using Convolver = std::function<TensorRef(const TensorRef& filter, const routine::Convolution& how)>;

// `most_extra` bounds the output padding.
TensorRef convolve_transposed(Builder& b, const TensorRef& x, const TensorRef& weight, const routine::Convolution& how,
                              const std::vector<int64_t>& most_extra, const Geometry& result,
                              const Convolver& convolve);

}  // namespace tiercel
