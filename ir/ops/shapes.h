// Dimensions, views and copies, as op bodies need them.
#pragma once

#include "ir/builder/arg.h"

namespace tiercel {

// Counts a negative dimension from the end. A 0-d tensor accepts 0 and -1.
int wrap_dim(int64_t dim, int rank);
int wrap_dim(const Arg& dim, int rank);
// An op's `dim`, of a tensor that must have some.
int axis_of(const Args& a);
// Which dimensions a list names. Naming one twice is an error.
std::vector<bool> dim_flags(const Arg& dims, int rank);

// Copies of a list of sizes or coordinates, changed in one place.
Sizes with(Sizes values, int position, const Sym& value);
Sizes without(Sizes values, int position);
Sizes inserted(Sizes values, int position, const Sym& value);
Sizes subrange(const Sizes& values, int begin, int end);
Sizes concatenated(Sizes a, const Sizes& b);

// A tensor's own index, and its element, at an index of the sizes that it broadcasts to.
Index broadcast_index(const TensorRef& x, const Index& index);
Expr load_broadcast(const Builder& b, const TensorRef& x, const Index& index);

TensorRef permute(Builder& b, const TensorRef& x, const std::vector<int>& order);
TensorRef transpose(Builder& b, const TensorRef& x, int first, int second);
TensorRef unsqueeze(Builder& b, const TensorRef& x, int dim);
TensorRef expand(Builder& b, const TensorRef& x, const Sizes& sizes);
TensorRef narrow(Builder& b, const TensorRef& x, int dim, const Sym& start, const Sym& length);
TensorRef select(Builder& b, const TensorRef& x, int dim, const Sym& index);
// A view if the strides allow one, and otherwise a copy.
TensorRef reshape(Builder& b, const TensorRef& x, const Sizes& sizes);
// Moves one dimension to another place.
TensorRef move_dim(Builder& b, const TensorRef& x, int from, int to);
// The coordinates of an element, from its place in row-major order.
Index unflatten(const Sym& place, const Sizes& sizes);
// How many doublings of 1 reach `size`, with guards.
int doublings_to(const Sym& size);
TensorRef filled(Builder& b, DType dtype, Geometry geometry, const Expr& value);
inline TensorRef zeros(Builder& b, DType dtype, Geometry geometry) {
  return filled(b, dtype, std::move(geometry), constant(real_type(dtype), 0));
}
// Gives a 0-d tensor one dimension.
TensorRef at_least_1d(Builder& b, const TensorRef& x);

// Either dtype may be complex. As in eager, a real copy keeps the real parts, and a bool says if either is nonzero.
TensorRef copy_of(Builder& b, const TensorRef& x, DType dtype, Sizes strides = {});
// The two have the same sizes, and either may be complex.
void write_copy(Builder& b, const TensorRef& destination, const TensorRef& source);
// `x` itself if it has the dtype already.
TensorRef convert(Builder& b, const TensorRef& x, DType dtype);
// The strides for a `memory_format` argument. None is preserve_format.
Sizes format_strides(const Arg& format, const Geometry& like);

// Raises Unsupported for a layout or pinning that Tiercel does not have.
void require_plain_tensor_options(const Args& args);
void require_float(const TensorRef& x);
// For an op whose 16-bit forms eager has only on a GPU.
void reject_half_on_cpu(const Builder& b, const TensorRef& x);
void require_mask(const TensorRef& x);
void require_sizes(std::string_view name, const TensorRef& x, const Sizes& sizes);
void require_same_dtype(const TensorRef& x, const TensorRef& y);

}  // namespace tiercel
