// Elimination on a batch of small matrices, which takes each of its steps in all of them at once. The work is done in
// float64 on tensors of sizes [rows, columns, batch], so that the batch fills the vectors.
#pragma once

#include "ir/builder/arg.h"

namespace tiercel {

// The element at a row and a column of one of the batch.
using Matrices = std::function<Expr(const Sym& row, const Sym& column, const Sym& item)>;

// The rows of a matrix that is to be eliminated. Each is a step with kernels of its own, so more than a few are
// Unsupported.
int steps_for_side(const Builder& b, const Sym& side);

// Reads the last two dimensions of x, which broadcasts to `batch`, as float64.
Matrices matrices_of(Builder& b, const TensorRef& x, const Sizes& batch);
Matrices transposed(const Matrices& x);

struct LuFactors {
  Matrices lu;       // L below the diagonal, and U on it and above
  TensorRef pivots;  // [steps, batch]: the row that each step swapped with its own
};

// With partial pivoting. A column with no pivot is left as it is.
LuFactors lu_factors(Builder& b, const Matrices& x, int rows, int columns, const Sym& batch);
// The row of the original that each row of the factors came from.
TensorRef rows_after_swaps(Builder& b, const TensorRef& pivots, int rows);

// Reads the lower triangle. From a diagonal element that is not positive on, the factor has no meaning.
Matrices cholesky_factor(Builder& b, const Matrices& x, int side, const Sym& batch);

struct Triangle {
  Matrices elements;
  bool is_upper = false, has_unit_diagonal = false;
};

// The x of `side` rows and `columns` columns for which triangle * x = y.
Matrices substitute(Builder& b, const Triangle& triangle, const Matrices& y, int side, const Sym& columns,
                    const Sym& batch);

}  // namespace tiercel
