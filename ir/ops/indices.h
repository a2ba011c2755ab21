// Tensors of indices. Making one of these checks every index, before anything is read or written through it.
#pragma once

#include "ir/builder/arg.h"

namespace tiercel {

class CheckedIndices {
 public:
  enum class Negative { Wraps, Fails };

  CheckedIndices(Builder& b, TensorRef indices, const TensorRef& indexed, int dim, Negative negative,
                 ErrorKind error = ErrorKind::Index);

  const TensorRef& tensor() const { return indices_; }
  // For an index of the sizes that the tensor broadcasts to.
  Sym at(const Index& where) const;

 private:
  const Builder* b_;
  TensorRef indices_;
  Sym size_;
  Negative negative_;
};

// What `x[indices]` selects, where each of the indices is a tensor of integers, a mask or None.
class AdvancedIndex {
 public:
  AdvancedIndex(Builder& b, const TensorRef& x, const Arg::List& given);

  const Geometry& result() const { return result_; }
  // The element of x that an element of the result stands for.
  Index source(const Index& where) const;

 private:
  std::vector<std::optional<CheckedIndices>> by_dim_;
  Geometry result_;
  int first_ = 0, count_ = 0;  // the result's dimensions that come from the indices
};

// Raises unless the mask has x's sizes from dimension `first` on.
void require_mask_fits(const TensorRef& mask, const TensorRef& x, int first);
// Raises unless `index` has x's rank and fits inside it, in every dimension but `dim`.
void check_index_fits(const TensorRef& index, const TensorRef& x, int dim);

}  // namespace tiercel
