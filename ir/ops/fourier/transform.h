// The discrete Fourier transform along one dimension, as nodes of the trace.
#pragma once

#include <optional>

#include "ir/builder/builder.h"

namespace tiercel {

// Complex numbers whose parts lie apart, so that each fills whole vectors.
struct Planes {
  TensorRef real;
  std::optional<TensorRef> imag;  // none for real numbers

  Complex load(const Builder& b, const Index& index, const Expr& mask = {}) const;
};

Planes map_planes(Builder& b, DType dtype, const Geometry& geometry, const Builder::ComplexElement& element);

struct Transform {
  int dim;
  int64_t length;  // an operand that is shorter goes on with zeros
  int64_t kept;    // the first results
  bool is_inverse = false;
  bool keeps_only_real = false;
  double scale = 1;
  std::vector<int> order;  // of the result's dimensions in memory, outermost first
};

// The result may have gaps.
Planes transform(Builder& b, const Planes& x, const Transform& how);

// In the units of `Factoring`, for each element of a tensor of these sizes.
double cost_of(const Transform& how, const Sizes& sizes, DType dtype);

}  // namespace tiercel
