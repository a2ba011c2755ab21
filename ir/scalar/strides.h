// Eager PyTorch's rules for sizes and strides. They bind wherever a caller can see them.
#pragma once

#include <optional>
#include <vector>

#include "ir/scalar/condition.h"

namespace tiercel {

struct Geometry {
  Sizes sizes, strides;

  int rank() const { return static_cast<int>(sizes.size()); }
  Sym numel() const { return product(sizes); }
  bool empty() const;
};

// Orders list dimensions outermost first.
std::vector<int> row_major_order(int rank);
std::vector<int> channels_last_order(int rank);
// By the strides of the recorded call. Records no guard.
std::vector<int> order_by_stride(const Geometry& geometry);

Sizes dense_strides(const Sizes& sizes, const std::vector<int>& order);
Sizes contiguous_strides(const Sizes& sizes);
Sizes channels_last_strides(const Sizes& sizes);

bool is_dense_in(const Geometry& geometry, const std::vector<int>& order);
bool is_contiguous(const Geometry& geometry);
bool is_channels_last(const Geometry& geometry);
// No gaps and no overlaps, in some order.
bool is_dense(const Geometry& geometry);
// True only if no two elements share a place.
bool has_no_overlap(const Geometry& geometry);
// The number of elements from the first to the last.
Sym span_of(const Geometry& geometry);

// Whether ops that follow their input's memory format give a channels-last result.
bool suggests_channels_last(const Geometry& geometry);
Sizes suggested_strides(const Geometry& like, const Sizes& sizes);
// The strides of a copy made with `preserve_format`.
Sizes preserved_strides(const Geometry& geometry);

Sizes broadcast_sizes(const Sizes& a, const Sizes& b);
Sizes broadcast_strides(const Geometry& geometry, const Sizes& sizes);
// The strides of an elementwise op's result.
Sizes elementwise_strides(const Sizes& sizes, const std::vector<Geometry>& operands);
// The dense strides nearest to those of operands that were already broadcast to `sizes`.
Sizes nearest_dense_strides(const Sizes& sizes, const std::vector<Sizes>& operand_strides);

// The strides that show the same elements with other sizes, if there are any.
std::optional<Sizes> view_strides(const Geometry& geometry, const Sizes& sizes);

}  // namespace tiercel
