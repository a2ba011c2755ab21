// A reduction over some of a tensor's dimensions, for op bodies to build on.
#pragma once

#include "ir/builder/arg.h"

namespace tiercel {

class Reducer {
 public:
  // Elements are given by the index of the whole tensor.
  using Element = Builder::Element;

  Reducer(Builder& b, Sizes sizes, std::vector<bool> reduced);
  // None and an empty list name every dimension.
  Reducer(Builder& b, const Sizes& sizes, const Arg& dims);

  const Sizes& kept_sizes() const { return kept_; }
  Sym count() const { return product(window_); }
  // The part of a whole index that names a result.
  Index kept(const Index& whole) const;
  // The whole index of the first element that goes into a result.
  Index first_of(const Index& kept) const { return whole(kept, Index(window_.size())); }
  // An element's place among those reduced with it.
  Sym place(const Index& whole) const;

  TensorRef reduce(Combine combine, DType dtype, const Element& element) const;
  TensorRef mean(DType dtype, const Element& element) const;
  // A result's value, for an index of the whole tensor.
  Expr at(const TensorRef& result, const Index& whole) const { return b_.load(result, kept(whole)); }
  // Gives the reduced dimensions back, with size 1, if `keepdim` says so.
  TensorRef shaped(const TensorRef& result, bool keepdim) const;

 private:
  Index pick(const Index& whole, bool reduced) const;
  Index whole(const Index& kept, const Index& window) const;

  Builder& b_;
  Sizes sizes_;
  std::vector<bool> reduced_;
  Sizes kept_, window_;
};

// The op's `dtype`, or else its input's, with integers widened to int64.
DType accumulation_dtype(const Args& a);
Builder::Element elements_as(Builder& b, const TensorRef& x, DType dtype);

// The tensor, or a contiguous copy if it is large and `dim` is its last dimension but not consecutive. For an op that
// passes over each row several times.
TensorRef with_rows_in_memory(Builder& b, const TensorRef& x, int dim);

// With `zero_if_all_masked`, a row of -inf gives zeros.
struct Softmax {
  TensorRef shares, peak, total;
};
Softmax softmax(Builder& b, const TensorRef& x, int dim, DType dtype, bool zero_if_all_masked);

}  // namespace tiercel
