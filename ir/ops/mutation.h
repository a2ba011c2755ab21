// Eager's rules for ops that write to a tensor.
#pragma once

#include "ir/builder/arg.h"

namespace tiercel {

// Raises where eager can tell that the two share some elements but not all.
void reject_partial_overlap(Builder& b, const TensorRef& written, const TensorRef& read);

// For the ops that eager lets write to an expanded tensor, with a warning. For the others that is an error.
void decline_expanded(const TensorRef& written);

// Finishes the in-place form of an op, whose functional form gave `result`.
TensorRef write_result(Builder& b, const Args& args, const TensorRef& result);

}  // namespace tiercel
